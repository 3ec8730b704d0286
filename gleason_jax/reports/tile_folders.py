"""The tiles of a page that opens without its slide: a folder of JPEG files, and a list of them that is written last."""

import itertools
import json
import math
import os
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pydantic import TypeAdapter
from scipy import ndimage

from gleason_jax.common.errors import DamagedSlideError
from gleason_jax.common.files import replacing
from gleason_jax.common.locations import Location
from gleason_jax.reports.tiles import TILE_PX, Step, TileGrid, encode_tile, read_tiles
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.slide import Mpp, Pair, Slide
from gleason_jax.slides.tiles import GLASS, shrink

USUAL_DETAIL_UM = 2.0

_LIST = "tiles.json"
_FORMAT_VERSION = 1
# A slide that was not graded is shown whole, at most this large.
_OVERVIEW_PX = 2048
# Pixels up to this much finer than asked for are kept as they are, which is quicker and sharper than resampling.
_NEAR_ENOUGH = 1.2
# The tiles under one of this level are read together, so that the slide's own tiles between them are decoded once.
_BATCH_LEVEL = 2


@dataclass(frozen=True)
class TileFolder:
    grid: TileGrid
    # Such as "0-3-1", for level 0, column 3 and row 1. Any other tile is glass.
    names: list[str]
    # What was wrong with the slide, if some of its pixels could not be decoded.
    damage: str = ""
    format_version: int = _FORMAT_VERSION


@dataclass(frozen=True, eq=False)
class Coverage:
    """The cells whose tissue the tiles are to show, and how finely."""

    mask: np.ndarray
    pitch_px: tuple[float, float]
    detail_um: float

    @property
    def identity(self) -> tuple[float, tuple[int, ...], int]:
        return self.detail_um, self.mask.shape, zlib.crc32(self.mask.tobytes())


_TILE_FOLDER = TypeAdapter(TileFolder)


def finished_tiles(folder: Path) -> TileFolder | None:
    """`None` unless all of them are there."""
    try:
        found = _TILE_FOLDER.validate_json((folder / _LIST).read_bytes())
        is_whole = {f"{name}.jpg" for name in found.names} <= set(os.listdir(folder))  # noqa: PTH208
    except (OSError, ValueError):
        return None
    return found if is_whole and found.format_version == _FORMAT_VERSION else None


def write_tiles(
    path: Location, mpp: Mpp, coverage: Coverage | None, folder: Path, on_tile: Callable[[], None]
) -> TileFolder:
    """Without `coverage`, an overview of the whole slide. It runs in a reader process."""
    with open_slide(path, mpp=mpp[0], on_tile=on_tile) as opened:
        slide = Slide(opened.levels, mpp)
        detail_um = coverage.detail_um if coverage else max(slide.size_um) / _OVERVIEW_PX
        grid = TileGrid.down_to(slide.size_px, (_step(mpp[0], detail_um), _step(mpp[1], detail_um)))
        columns, rows = map(range, grid.counts(0))
        places = _places_on(coverage, grid) if coverage else list(itertools.product(columns, rows))
        cutter = _Cutter(slide, grid, folder)
        cutter.write(len(grid.steps) - 1, places)
    written = TileFolder(grid, cutter.names, cutter.damage)
    with replacing(folder / _LIST) as scratch:
        scratch.write_text(json.dumps(asdict(written)))
    return written


def _step(mpp: float, detail_um: float) -> float:
    exact = max(detail_um / mpp, 1)
    halved = 2 ** math.floor(math.log2(exact))
    return halved if exact <= halved * _NEAR_ENOUGH else exact


def _places_on(coverage: Coverage, grid: TileGrid) -> list[Pair]:
    """The finest tiles that touch a cell or its neighbors, where the tissue's edge may lie."""
    cells = np.argwhere(ndimage.binary_dilation(coverage.mask, np.ones((3, 3))))[:, ::-1]
    tiles_per_cell = np.divide(coverage.pitch_px, grid.steps[0]) / TILE_PX
    first, stop = np.floor(cells * tiles_per_cell + 1e-6), np.ceil((cells + 1) * tiles_per_cell - 1e-6)
    spans = np.unique(np.hstack([first, np.minimum(stop, grid.counts(0))]).astype(int), axis=0).tolist()
    return sorted({place for x0, y0, x1, y1 in spans for place in itertools.product(range(x0, x1), range(y0, y1))})


class _Cutter:
    """Goes depth first and makes each coarser tile from four finer ones, so it reads once and holds few tiles."""

    def __init__(self, slide: Slide, grid: TileGrid, folder: Path) -> None:
        self._slide, self._folder = slide, folder
        self._step: Step = grid.steps[0]
        self._batch: dict[Pair, np.ndarray] = {}
        self.names: list[str] = []
        self.damage = ""

    def write(self, level: int, places: list[Pair]) -> np.ndarray:
        """Writes the tile of `level` over these finest tiles, and all below it. Gives its pixels."""
        if level <= _BATCH_LEVEL and places[0] not in self._batch:
            self._batch = dict(zip(places, self._read(places), strict=True))
        pixels = self._joined(level, places) if level else self._batch[places[0]]
        self.names.append(name := f"{level}-{places[0][0] >> level}-{places[0][1] >> level}")
        with replacing(self._folder / f"{name}.jpg") as scratch:
            scratch.write_bytes(encode_tile(pixels))
        return pixels

    def _joined(self, level: int, places: list[Pair]) -> np.ndarray:
        def quarter(place: Pair) -> Pair:
            return (place[0] >> level - 1) % 2, (place[1] >> level - 1) % 2

        quarters = np.full((2, TILE_PX // 2, 2, TILE_PX // 2, 3), GLASS, np.uint8)
        for (column, row), own in itertools.groupby(sorted(places, key=quarter), quarter):
            quarters[row, :, column] = shrink(self.write(level - 1, list(own)), (2, 2))
        return quarters.reshape(TILE_PX, TILE_PX, 3)

    def _read(self, places: list[Pair]) -> list[np.ndarray]:
        try:
            return list(read_tiles(self._slide, self._step, np.array(places)))
        except DamagedSlideError as error:
            self.damage = str(error)
            return [_crossed_out()] if len(places) == 1 else [self._read([place])[0] for place in places]


def _crossed_out() -> np.ndarray:
    """White would pass for glass."""
    tile = Image.new("RGB", (TILE_PX, TILE_PX), "lightgray")
    for ends in ((0, 0, TILE_PX, TILE_PX), (0, TILE_PX, TILE_PX, 0)):
        ImageDraw.Draw(tile).line(ends, "dimgray", 4)
    return np.asarray(tile)
