"""Copies of a slide as another scanner, stainer or pen would have left it. They are written tile by tile."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from PIL import Image, ImageFilter
from scipy import ndimage

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.slide import Slide
from gleason_jax.slides.tiles import GLASS
from gleason_jax.slides.tissue import Tissue

Color = tuple[int, int, int]

_TILE_PX = 512
_LEVEL_STEP = 4
# Filters need pixels beyond a tile's edge.
_RIM_UM = 4
# Distances from the tissue, in cells. The stroke runs all around it, about 0.1 mm away.
_MARGIN, _SCANNED, _STROKE = 6, 3, (1.5, 4.5)
_STREAKS = 12
_INKS = {
    "red": (225, 55, 100),
    "violet": (120, 60, 170),
    "blue": (40, 80, 190),
    "green": (40, 140, 95),
    "black": (35, 35, 40),
}
_GLASSES = {"pink": (244, 220, 230), "yellow": (246, 240, 205), "blue": (228, 237, 245), "dim": (190, 190, 190)}


@dataclass(frozen=True)
class Change:
    """How a copy differs from its slide. Every copy is cut to the tissue and a margin, and saved as JPEG tiles."""

    name: str
    quality: int = 95
    has_pyramid: bool = True
    mpp: float | None = None
    degrees: float = 0
    is_mirrored: bool = False
    shift_um: tuple[float, float] = (0, 0)
    blur_um: float = 0
    sharpening_um: float = 0
    # A factor on the stain's optical density.
    stain: float = 1
    # What white becomes.
    light: Color = (GLASS, GLASS, GLASS)
    has_unscanned_white: bool = False
    ink: Color | None = None


def standard_changes(slide_mpp: float) -> list[Change]:
    """The 30 changes. A slide that was scanned at 40x gets a 20x copy in place of the 40x one."""
    return [
        *(
            Change(f"JPEG {quality}, {'pyramid' if has_pyramid else 'one level'}", quality, has_pyramid)
            for quality in (50, 70, 90, 92, 95)
            for has_pyramid in (True, False)
        ),
        Change("40x", mpp=0.25) if slide_mpp > 0.35 else Change("20x", mpp=0.5),
        Change("turned by 90 degrees", degrees=90),
        Change("turned by 30 degrees", degrees=30),
        Change("mirrored", is_mirrored=True),
        Change("shifted by half a cell", shift_um=(64, 64)),
        Change("shifted by 23 and 101 µm", shift_um=(23, 101)),
        Change("softer", blur_um=1),
        Change("sharper", sharpening_um=1),
        Change("paler", stain=0.7),
        Change("darker", stain=1.4),
        *(Change(f"{name} glass", light=color) for name, color in _GLASSES.items()),
        Change("dim pink glass in unscanned white", light=(222, 200, 212), has_unscanned_white=True),
        *(Change(f"{name} ink", ink=color) for name, color in _INKS.items()),
    ]


def write_copy(path: Path, slide: Slide, tissue: Tissue, change: Change) -> None:
    """Writes a tiled TIFF. `tissue` is the slide's own, and must not be empty."""
    copy = _Copy(slide, tissue, change)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff, tempfile.TemporaryFile(dir=path.parent) as scratch:

        def write_level(tiles: Iterator[np.ndarray], downsample: int) -> None:
            tiff.write(
                (simplejpeg.encode_jpeg(tile, change.quality, colorsubsampling="420") for tile in tiles),
                shape=(*(side // downsample for side in copy.shape), 3),
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                resolution=(1e4 / (copy.mpp * downsample),) * 2,
                resolutionunit="centimeter",
                subfiletype=int(downsample > 1),
                metadata=None,
            )

        reduced = np.memmap(scratch, np.uint8, "w+", shape=(*(side // _LEVEL_STEP for side in copy.shape), 3))
        write_level(_also_reduced_into(reduced, copy.tiles()), 1)
        if change.has_pyramid:
            write_level(_tiles_of(reduced, 1), _LEVEL_STEP)
            write_level(_tiles_of(reduced, _LEVEL_STEP), _LEVEL_STEP**2)


class _Copy:
    """A changed slide that exists only tile by tile. Positions are (x, y)."""

    def __init__(self, slide: Slide, tissue: Tissue, change: Change):
        self._slide, self._change, self._glass = slide, change, tissue.glass_color
        self.mpp = change.mpp or min(slide.mpp)
        cos, sin = (round(part(math.radians(change.degrees)), 12) for part in (math.cos, math.sin))
        # From the copy's axes to the slide's.
        self._turn = np.array([(cos, -sin), (sin, cos)]) * (-1 if change.is_mirrored else 1, 1)
        turned_cells = (tissue.cells[:, ::-1] + 0.5) @ self._turn
        first, last = np.floor(turned_cells.min(0)) - _MARGIN, np.ceil(turned_cells.max(0)) + _MARGIN
        self._origin_px = np.round((first * CELL_UM - change.shift_um) / self.mpp)
        across, down = np.ceil((last - first) * CELL_UM / self.mpp / _TILE_PX).astype(int).tolist()
        self.shape = down * _TILE_PX, across * _TILE_PX
        away = ndimage.distance_transform_edt(np.pad(~tissue.mask, _MARGIN, constant_values=True))
        self._cells_to_tissue = Image.fromarray(ndimage.gaussian_filter(away, 0.5).astype(np.float32))

    def tiles(self) -> Iterator[np.ndarray]:
        rim = math.ceil(_RIM_UM / self.mpp)
        side = _TILE_PX + 2 * rim
        outline = np.array([(0, 0), (side, 0), (0, side), (side, side)]) @ self._turn.T
        for top in range(0, self.shape[0], _TILE_PX):
            corners = np.array([(left, top) for left in range(0, self.shape[1], _TILE_PX)])
            starts = (corners + self._origin_px - rim) @ self._turn.T
            sources = np.floor(starts + outline.min(0)).astype(int)
            squares = read_squares(self._slide, self.mpp, sources, math.ceil(np.ptp(outline)) + 1)
            for square, start, source in zip(squares, starts, sources, strict=True):
                tile = self._filtered(self._turned(Image.fromarray(square), side, start - source, 1))
                yield np.ascontiguousarray(self._marked(self._recolored(tile), start)[rim:-rim, rim:-rim])

    def _turned(self, image: Image.Image, side: int, start: np.ndarray, scale: float) -> Image.Image:
        matrix = np.column_stack([self._turn * scale, start]).ravel().tolist()
        is_on_grid = scale == 1 and self._change.degrees % 90 == 0
        resampling = Image.Resampling.NEAREST if is_on_grid else Image.Resampling.BICUBIC
        return image.transform((side, side), Image.Transform.AFFINE, matrix, resampling, fillcolor=GLASS)

    def _filtered(self, tile: Image.Image) -> Image.Image:
        if self._change.blur_um:
            tile = tile.filter(ImageFilter.GaussianBlur(self._change.blur_um / self.mpp))
        if self._change.sharpening_um:
            tile = tile.filter(ImageFilter.UnsharpMask(self._change.sharpening_um / self.mpp, 100, 0))
        return tile

    def _recolored(self, tile: Image.Image) -> np.ndarray:
        levels, glass = np.arange(256), self._glass[:, None]
        restained = np.where(levels < glass, glass * (levels / glass) ** self._change.stain, levels)
        table = restained * np.divide(self._change.light, GLASS)[:, None]
        return np.asarray(tile.point(table.round().astype(int).ravel().tolist()))

    def _marked(self, pixels: np.ndarray, start: np.ndarray) -> np.ndarray:
        """With the ink or the unscanned area, both of which follow the tissue's outline."""
        if not (self._change.ink or self._change.has_unscanned_white):
            return pixels
        scale = self.mpp / CELL_UM
        away = np.asarray(self._turned(self._cells_to_tissue, len(pixels), start * scale + _MARGIN, scale))[..., None]
        if self._change.ink is None:
            return np.where(away > _SCANNED, np.uint8(GLASS), pixels)
        streaks = np.random.default_rng(0).uniform(0.3, 1, _STREAKS)
        depth = np.interp(away, np.linspace(*_STROKE, _STREAKS), streaks, left=0, right=0).astype(np.float32)
        return (pixels * np.exp(depth * np.log(np.array(self._change.ink, np.float32) / GLASS))).astype(np.uint8)


def _also_reduced_into(reduced: np.ndarray, tiles: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    side = _TILE_PX // _LEVEL_STEP
    for (row, column), tile in zip(np.ndindex(len(reduced) // side, reduced.shape[1] // side), tiles, strict=True):
        reduced[row * side :, column * side :][:side, :side] = Image.fromarray(tile).reduce(_LEVEL_STEP)
        yield tile


def _tiles_of(image: np.ndarray, reduction: int) -> Iterator[np.ndarray]:
    side = _TILE_PX * reduction
    for top in range(0, len(image), side):
        for left in range(0, image.shape[1], side):
            part = np.asarray(Image.fromarray(image[top : top + side, left : left + side]).reduce(reduction))
            yield np.pad(part, ((0, _TILE_PX - len(part)), (0, _TILE_PX - part.shape[1]), (0, 0)), "edge")
