"""Filling the templates in `pages`. Whatever a user's file holds is escaped."""

import math
from collections.abc import Mapping
from pathlib import Path

import jinja2

from gleason_jax.common.figures import format_area, format_length, format_percent, format_probability
from gleason_jax.common.files import replacing
from gleason_jax.common.installation import VERSION
from gleason_jax.common.vocabulary import CELL_UM, NOT_A_DEVICE
from gleason_jax.reports.flag_places import split_at_places
from gleason_jax.reports.shared_script import CSS_COLORS
from gleason_jax.web.styles import STYLE_SHEET

PAGES = Path(__file__).with_name("pages")


def format_interval(found: Mapping[str, float] | None, digits: int = 3) -> str:
    if not found or math.isnan(found["value"]):
        return "none"
    return f"{found['value']:.{digits}f} ({found['low']:.{digits}f} to {found['high']:.{digits}f})"


def format_p(p: float | None) -> str:
    return "none" if p is None else "< 0.001" if p < 0.0005 else f"{p:.3f}"


def css_text(text: str) -> str:
    """For the inside of a CSS string, where HTML's escapes mean nothing."""
    return "".join(f"\\{ord(character):06x}" for character in text)


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader([PAGES, STYLE_SHEET.parent]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "interval": format_interval,
    "p_value": format_p,
    "css_text": css_text,
    "percent": format_percent,
    "probability": format_probability,
    "split_at_places": split_at_places,
    "area": format_area,
    "millimeters": lambda mm: f"{format_length(mm)} mm",
}
_environment.globals.update(version=VERSION, not_a_device=NOT_A_DEVICE, colors=CSS_COLORS, cell_um=CELL_UM)


def render(template: str, **values: object) -> str:
    return _environment.get_template(template).render(values)


def write_page(path: Path, template: str, **values: object) -> None:
    with replacing(path) as scratch:
        scratch.write_text(render(template, **values), "utf-8", "backslashreplace")
