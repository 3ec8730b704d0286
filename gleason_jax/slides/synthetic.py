"""A generated needle biopsy, for trying the tool and for benchmarks. It is a drawing, not tissue."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from gleason_jax.common.files import replacing

STANDARD_AREA_MM2 = 12.0
DESCRIPTION = "Synthetic biopsy drawn by gleason-jax"

_GLASS = (243, 243, 244)
_TILE_PX = 512
_TEXTURE_UM = 1024
_CORE_WIDTH_UM = 800
_CORE_PITCH_UM = 6000
_MARGIN_UM = 600
_DOWNSAMPLES = (1, 4, 16)


def write_synthetic_biopsy(
    path: Path,
    area_mm2: float = STANDARD_AREA_MM2,
    seed: int = 0,
    mpp: float = 0.5,
    cores: int = 1,
    texture: Image.Image | None = None,
) -> None:
    """Curved, slanted cores of `area_mm2` each, side by side."""
    generator = np.random.default_rng(seed)
    outline_um = _core_outline(area_mm2, generator)
    write_synthetic_slide(
        path, [np.add(outline_um, (core * _CORE_PITCH_UM, 0)) for core in range(cores)], generator, mpp, texture
    )


def write_synthetic_slide(
    path: Path,
    outlines_um: list[np.ndarray],
    generator: np.random.Generator,
    mpp: float,
    texture: Image.Image | None = None,
) -> None:
    """Tissue within polygons of (x, y) corners, as a pyramidal TIFF of JPEG tiles.

    The tissue is `texture` repeated, which is at `mpp`. Without one, glands are drawn.
    """
    size_px = np.ceil((np.concatenate(outlines_um).max(0) + _MARGIN_UM) / mpp).astype(int)
    texture = texture or _draw_texture(generator, mpp)
    with replacing(path) as scratch, tifffile.TiffWriter(scratch) as tiff:
        for downsample in _DOWNSAMPLES:
            width, height = (size_px // downsample).tolist()
            level_mpp = mpp * downsample
            tiff.write(
                _tiles([o / level_mpp for o in outlines_um], np.asarray(texture.reduce(downsample)), width, height),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                resolution=(1e4 / level_mpp, 1e4 / level_mpp),
                resolutionunit="centimeter",
                subfiletype=int(downsample > 1),
                description=DESCRIPTION,
                metadata=None,
            )


def is_synthetic(path: Path) -> bool:
    """Whether the file was drawn here."""
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.description == DESCRIPTION
    except (OSError, ValueError, IndexError):
        return False


def _core_outline(area_mm2: float, generator: np.random.Generator) -> np.ndarray:
    width_um = min(_CORE_WIDTH_UM, 700 * math.sqrt(area_mm2))
    along = np.linspace(0, 1, 200)
    heading = generator.uniform(0.45, 0.75) + 0.35 * np.sin(2 * np.pi * (0.8 * along + generator.random()))
    direction = np.stack([np.cos(heading), np.sin(heading)], axis=1)
    middle = np.cumsum(direction, axis=0) * area_mm2 * 1e6 / width_um / (len(along) - 1)
    half_width = width_um / 2 * (1 + 0.06 * np.sin(2 * np.pi * 9 * along))
    sideways = direction[:, ::-1] * [-1, 1] * half_width[:, None]
    outline = np.concatenate([middle + sideways, (middle - sideways)[::-1]])
    return outline - outline.min(0) + _MARGIN_UM


def _draw_texture(generator: np.random.Generator, mpp: float) -> Image.Image:
    """A repeating square of pink stroma with ring-shaped glands."""
    side_px = 16 * round(_TEXTURE_UM / mpp / 16)
    grain = Image.fromarray(generator.integers(0, 256, (side_px // 16, side_px // 6), dtype=np.uint8))
    fibers = np.asarray(grain.resize((side_px, side_px), Image.Resampling.BICUBIC), np.float32)[..., None] / 255
    image = Image.fromarray(((214, 130, 176) + fibers * (26, 70, 44)).astype(np.uint8))
    pen = ImageDraw.Draw(image)

    def oval(center_um: np.ndarray, radii_um: np.ndarray | float, color: tuple[int, int, int]) -> None:
        pen.ellipse((np.concatenate([center_um - radii_um, center_um + radii_um]) / mpp).tolist(), color)

    for center in generator.uniform(0, _TEXTURE_UM, (1500, 2)):
        oval(center, generator.uniform(1.2, 3.5, 2), (104, 62, 140))
    for place in np.ndindex(8, 8):
        center = (np.array(place) + generator.uniform(0.4, 0.6, 2)) * _TEXTURE_UM / 8
        radii = generator.uniform(26, 50, 2)
        oval(center, radii, (206, 160, 204))
        oval(center, radii - 17, (241, 236, 241))
        for angle in np.linspace(0, 2 * np.pi, round(radii.mean() * 0.7), endpoint=False):
            oval(center + (radii - 5) * [np.cos(angle), np.sin(angle)], generator.uniform(2.4, 3.4, 2), (86, 52, 134))
    # Noise makes the tiles about as costly to decode as a scanner's.
    noise = generator.integers(-9, 10, (side_px, side_px, 1), dtype=np.int16)
    return Image.fromarray(
        np.clip(np.asarray(image.filter(ImageFilter.GaussianBlur(0.5 / mpp))) + noise, 0, 255).astype(np.uint8)
    )


def _tiles(outlines_px: list[np.ndarray], texture: np.ndarray, width: int, height: int) -> Iterator[bytes]:
    def encode(pixels: np.ndarray) -> bytes:
        return simplejpeg.encode_jpeg(pixels, quality=80, colorsubsampling="420")

    glass = np.full((_TILE_PX, _TILE_PX, 3), _GLASS, np.uint8)
    glass_tile = encode(glass)
    for top in range(0, height, _TILE_PX):
        for left in range(0, width, _TILE_PX):
            inside = Image.new("1", (_TILE_PX, _TILE_PX))
            for outline_px in outlines_px:
                ImageDraw.Draw(inside).polygon((outline_px - (left, top)).ravel().tolist(), fill=1)
            if inside.getbbox() is None:
                yield glass_tile
                continue
            rows, columns = (np.arange(start, start + _TILE_PX) for start in (top, left))
            tissue = texture.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
            yield encode(np.where(np.asarray(inside)[..., None], tissue, glass))
