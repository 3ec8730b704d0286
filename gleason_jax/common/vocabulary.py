"""The paper's geometry and labels, and the names of the choices a user has."""

from typing import Literal

CELL_UM = 128
WINDOW_CELLS = 4
CELL_MM2 = (CELL_UM / 1000) ** 2

CLASSES = ("non-tumor", "GP3", "GP4", "GP5")
NON_TUMOR, GP3, GP4, GP5 = range(4)
GRADES = ("non-tumor", "GG1", "GG2", "GG3", "GG4-5")

Context = Literal["tissue", "window"]
TrainingPrecision = Literal["float32", "bfloat16"]
Precision = Literal["float32", "bfloat16", "int16", "int8"]
# What a square of WSInfer's heatmap shows: the most suspicious cell of a tile, or the cell in a patch's middle.
Squares = Literal["tiles", "cells"]
Status = Literal["graded", "no_tissue", "other_stain", "failed"]

NOT_A_DEVICE = "Research software, not a medical device."
