"""Argument parsing and printing. Commands import what they run only when they run."""
