"""What `gleason-jax inspect` says of a slide. It runs in a reader process."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from gleason_jax.common.locations import Location
from gleason_jax.slides.formats import open_file, open_slide
from gleason_jax.slides.picture import picture_box, tissue_picture
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.slide import pyramids_of
from gleason_jax.slides.tissue import find_tissue

_OUTLINE = (0, 158, 115)


def describe_levels(path: Location, on_tile: Callable[[], None]) -> list[str]:
    with open_file(path, on_tile) as file:
        stated = "{:.4g} × {:.4g} µm".format(*file.stated_mpp) if file.stated_mpp else "none"
        lines, pyramids = [], pyramids_of(file.levels)
        for scene, pyramid in enumerate(pyramids, 1):
            if len(pyramids) > 1:
                lines.append(f"Scene {scene}, with its corner at {pyramid[0].origin_px} px")
            lines += [
                "Level {}: {:,} × {:,} px, in tiles of {} × {}, downsampled {:.5g} times".format(
                    number, *level.size_px, *level.tile_px, level.downsample[0]
                )
                for number, level in enumerate(pyramid)
            ]
    return [f"Read by {file.reader}", *lines, f"Stated pixel size: {stated}"]


def describe_tissue(request: SlideRequest, picture: Path | None, on_tile: Callable[[], None]) -> list[str]:
    with open_slide(request.path, request.fallback_mpp, request.mpp, on_tile) as slide:
        tissue = find_tissue(slide)
    lines = ["Size: {:.1f} × {:.1f} mm at {:.4g} × {:.4g} µm/px".format(*np.divide(slide.size_um, 1000), *slide.mpp)]
    lines.append("Glass: red {}, green {}, blue {}".format(*tissue.glass_color))
    if tissue.is_other_stain:
        lines.append("The colors are not those of H&E.")
    if not tissue.mask.any():
        return [*lines, "No H&E-stained tissue was found."]
    _, pieces = ndimage.label(tissue.mask, np.ones((3, 3)))
    pixels, mask = np.array(Image.open(io.BytesIO(tissue_picture(tissue)))), tissue.mask[picture_box(tissue.mask)]
    inside = mask.repeat(len(pixels) // len(mask), 0).repeat(len(pixels) // len(mask), 1)
    pixels[inside & ~ndimage.binary_erosion(inside, iterations=2)] = _OUTLINE
    picture = picture or Path(tempfile.mkdtemp(prefix="gleason-jax-"), "tissue.png")
    Image.fromarray(pixels).save(picture, "PNG")
    return [
        *lines,
        f"Tissue: {tissue.area_mm2:.2f} mm² in {tissue.mask.sum():,} cells; pieces: {pieces}",
        f"Picture: {picture}",
    ]
