"""The style sheet of every page, served or written."""

from pathlib import Path

STYLE_SHEET = Path(__file__).with_name("style.css")
