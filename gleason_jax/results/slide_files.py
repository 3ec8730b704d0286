"""The files that a results folder holds for a slide."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gleason_jax.grading.result import SlideResult

# A result's fields that name a file, each with its folder and ending.
FILES = {"heatmap": ("heatmaps", ".npz"), "tissue_picture": ("tissue", ".jpg"), "overlay": ("overlays", ".png")}


@dataclass(frozen=True)
class FinishedSlide:
    """A result that is not stored yet, with the contents of its new `FILES`."""

    result: SlideResult
    contents: Mapping[str, bytes] = field(default_factory=dict)
    # A scratch file from `embed`, which is too large to hold in memory.
    features: Path | None = None
