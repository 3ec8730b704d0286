"""The results folder: its journal, plans, tables and overlays. It stores results, and computes none."""
