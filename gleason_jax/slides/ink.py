"""Telling pen ink from tissue, whatever its color.

Red, pink and violet ink has the hues of blood, eosin and hematoxylin, so color cannot settle it. But ink is smooth,
at least along its streaks, or else is more and less of one dye. Tissue is rough in every direction and has two
dyes, and it stays rough under ink that lets light through.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gleason_jax.slides.colors import Colors
from gleason_jax.slides.overview import Texture, cells_as_blocks, count_around, sum_by_cell

# Roughness as a share of optical density. Tissue has 0.1 to 0.4, and about 0.07 when it is far out of focus.
_SMOOTH, _NEARLY_SMOOTH = 0.025, 0.05
# Densities are held within these for that share: noise stays in the palest areas, and ink on tissue adds no roughness.
_DENSITIES = (0.25, 0.8)
# Tissue has a `hue_spread` of 0.02 to 0.12. Compression gives smooth ink up to the second figure.
_ONE_DYE, _NEARLY_ONE_DYE = 0.01, 0.04
_UNEVEN_SHARE = 0.3
# The cosine of the angle between optical densities, within which two areas have the same stain.
SAME_HUE = np.cos(0.17)
# Blood absorbs blue about as much as green. Orange ink and immunohistochemistry's brown absorb it more.
_BLOOD_BLUE = 1.1
# Of a block's 25 to 36 pixels.
_SOME_PIXELS, _MOST_PIXELS = 4, 18
ALL_AROUND = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Ink:
    """Block maps of where hue alone would mislead."""

    # Ink with no tissue to be seen under it.
    bare: np.ndarray
    # Tissue that ink or blood has given another hue than H&E's.
    discolored: np.ndarray


def find_ink(texture: Texture, colors: Colors) -> Ink:
    is_marked, is_he = colors.marked >= _SOME_PIXELS, colors.he >= _MOST_PIXELS
    is_inky = is_marked & _looks_like_ink(texture, colors)
    # Tissue has smooth blocks here and there. A stroke has little else.
    inky_around = count_around(is_inky, 2)
    strokes = is_inky & (inky_around >= 5) & (5 * inky_around >= 4 * count_around(is_marked, 2))
    if strokes.any():
        strokes &= ~_blurred_tissue(is_inky, strokes, is_he, texture, colors)
    is_tissue = _without_slivers(is_marked & ~is_inky)
    stained = is_tissue & is_he
    bare = np.zeros_like(strokes)
    if strokes.any():
        bare = (count_around(strokes, 3) > 0) & (colors.marked > 0) & ~is_tissue
        # What tissue encloses is a secretion, blood or a blot, and is graded with it.
        bare &= ~ndimage.binary_fill_holes(_joined_to(stained, is_marked & ~bare))
    discolored = is_tissue & (colors.marked - colors.he >= _MOST_PIXELS // 2)
    if (count_around(discolored, 1) < 6).all():
        return Ink(bare, np.zeros_like(bare))
    # Grainy ink and dirt are rough too, so there has to be a reason to take these blocks for tissue.
    red, green, blue = colors.density
    is_bloody = cells_as_blocks((2 * red < green) & (blue < _BLOOD_BLUE * green))
    has_reason = _joined_to(strokes, is_marked) | _between(_without_slivers(stained)) | is_bloody
    return Ink(bare, discolored & has_reason & _joined_to(stained, is_tissue))


def _without_slivers(area: np.ndarray) -> np.ndarray:
    """A stroke's corners and ragged ends are rough, but too narrow to be tissue."""
    return area & (count_around(area & (count_around(area, 1) >= 6), 1) > 0)


def _between(area: np.ndarray) -> np.ndarray:
    """The area with its gaps closed, up to 1.2 mm wide."""

    def widened(is_set: np.ndarray) -> np.ndarray:
        return count_around(count_around(is_set, 7) > 0, 7) > 0

    return ~widened(~widened(np.pad(area, 14)))[14:-14, 14:-14]


def _looks_like_ink(texture: Texture, colors: Colors) -> np.ndarray:
    smooth_below = np.where(colors.hue_spread < _NEARLY_ONE_DYE, _NEARLY_SMOOTH, _SMOOTH)
    limit = (smooth_below * np.clip(colors.density[1], *_DENSITIES)).astype(np.float32)
    # Hematoxylin alone is one dye too, and has to stay so that the slide is known for another stain.
    is_one_dye = cells_as_blocks(colors.hue_spread < _ONE_DYE) & (colors.immunostain < _SOME_PIXELS)
    return is_one_dye | (texture.roughness < cells_as_blocks(limit))


def _blurred_tissue(
    is_inky: np.ndarray, strokes: np.ndarray, is_he: np.ndarray, texture: Texture, colors: Colors
) -> np.ndarray:
    """The smooth areas that are tissue out of focus: uneven over a cell, of two dyes, and of the slide's own hue."""
    areas, count = ndimage.label(is_inky, ALL_AROUND)
    is_uneven = texture.cell_roughness > _SMOOTH * np.clip(colors.density[1], *_DENSITIES)
    could_be_tissue = is_he & cells_as_blocks(is_uneven & (colors.hue_spread >= _ONE_DYE))

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(areas[strokes], values[strokes], count + 1)

    is_blurred = summed(could_be_tissue) > _UNEVEN_SHARE * summed(is_he)
    if (sharp_cells := sum_by_cell(is_he & ~is_inky) >= 7).any():
        usual = colors.density[:, sharp_cells].sum(1)
        hues = np.stack([summed(cells_as_blocks(color)) for color in colors.density], axis=1)
        is_blurred &= hues @ usual > SAME_HUE * np.linalg.norm(hues, axis=1) * np.linalg.norm(usual)
    return is_blurred[areas]


def _joined_to(seeds: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The connected parts of `area` that hold a seed."""
    parts, count = ndimage.label(area, ALL_AROUND)
    has_seed = np.bincount(parts[seeds & area], minlength=count + 1) > 0
    return has_seed[parts]
