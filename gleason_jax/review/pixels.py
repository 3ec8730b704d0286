"""The graded slides' tiles, cut on demand in reader processes and kept in a cache of bounded size."""

import asyncio
import itertools
import threading
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import cachetools
import numpy as np
import simplejpeg
from fastapi.concurrency import run_in_threadpool

from gleason_jax.common.errors import SlideError
from gleason_jax.common.files import digest
from gleason_jax.common.locations import Location
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.reports.slide_source import graded_slide
from gleason_jax.reports.tiles import TILE_PX, encode_tile
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.review import open_slides
from gleason_jax.slides.changes import Stamp
from gleason_jax.slides.identity import file_content, file_state
from gleason_jax.slides.readers import Readers
from gleason_jax.slides.tiles import GLASS, shrink

_CACHE_BYTES = 256 << 20
_REMEMBERED_SLIDES = 256
_READERS = min(max(usable_cores(), 2), 4)
_TIMEOUT_SECONDS = 30

# A tile's level, column and row.
Place = tuple[int, int, int]


@dataclass(frozen=True)
class OpenSlide:
    """A file that was found to be the one that was graded, for as long as it keeps its `stamp`."""

    location: Location
    stamp: Stamp
    content: str
    layout: open_slides.Layout

    @property
    def version(self) -> str:
        """Part of its tiles' addresses, so that a page never gets those of another file."""
        return digest(self.content or self.stamp)


class Abandoned(Exception):
    """The page has moved on, and no longer wants the tile."""


class Pixels:
    def __init__(self) -> None:
        self._readers = Readers(_TIMEOUT_SECONDS)
        self._slides = cachetools.LRUCache[tuple, OpenSlide](_REMEMBERED_SLIDES)
        self._slides_lock = threading.Lock()
        # These three are used on the event loop alone.
        self._tiles = cachetools.LRUCache[tuple, bytes](_CACHE_BYTES, len)
        self._being_cut = weakref.WeakValueDictionary[tuple, asyncio.Lock]()
        self._free_readers = asyncio.Semaphore(_READERS)

    def warm_up(self) -> None:
        """Starts the processes, which takes longer than a view may: those for tiles, and one to open the next slide."""
        list(map_ahead(self._readers.call, [open_slides.load] * (_READERS + 1), _READERS + 1))

    def close(self) -> None:
        self._readers.close()

    def open(self, store: ResultStore, row: ListedSlide) -> OpenSlide:
        """Raises a `SlideError` if the slide is missing, changed or unreadable."""
        graded = row.planned.key, row.planned.state, row.result.content
        with self._slides_lock:
            known = self._slides.get(graded)
        if known and file_state(known.location) == known.stamp:
            return known
        stamp = file_state(location := graded_slide(store, row))
        # Once more, or a file that was replaced just before the stamp was taken would pass.
        if graded_slide(store, row) != location:
            raise SlideError("The slide is being moved. Try again.")
        layout = self._readers.call(open_slides.read_layout, location, stamp)
        opened = OpenSlide(location, stamp, row.result.content or file_content(location), layout)
        with self._slides_lock:
            self._slides[graded] = opened
        return opened

    async def tile(self, slide: OpenSlide, place: Place, is_abandoned: Callable[[], Awaitable[bool]]) -> bytes:
        """JPEG. Without a level near it in the file, it is made of four finer tiles, so that each step is small."""
        key = slide.version, *place
        async with self._being_cut.setdefault(key, asyncio.Lock()):
            if not (found := self._tiles.get(key)):
                cut = self._from_file if slide.layout.is_direct[place[0]] else self._from_finer
                found = self._tiles[key] = await cut(slide, place, is_abandoned)
        return found

    async def _from_file(self, slide: OpenSlide, place: Place, is_abandoned: Callable[[], Awaitable[bool]]) -> bytes:
        level, column, row = place
        async with self._free_readers:
            if await is_abandoned():
                raise Abandoned
            arguments = slide.location, slide.stamp, slide.layout.grid.steps[level], column, row
            return await run_in_threadpool(lambda: self._readers.call(open_slides.read_tile, *arguments))

    async def _from_finer(self, slide: OpenSlide, place: Place, is_abandoned: Callable[[], Awaitable[bool]]) -> bytes:
        (level, column, row), quarters = place, {}
        for down, across in itertools.product((0, 1), repeat=2):
            if slide.layout.grid.has(*(finer := (level - 1, 2 * column + across, 2 * row + down))):
                quarters[down, across] = await self.tile(slide, finer, is_abandoned)
        return await run_in_threadpool(_joined, quarters)


def _joined(quarters: dict[tuple[int, int], bytes]) -> bytes:
    pixels = np.full((2, TILE_PX // 2, 2, TILE_PX // 2, 3), GLASS, np.uint8)
    for (down, across), quarter in quarters.items():
        pixels[down, :, across] = shrink(simplejpeg.decode_jpeg(quarter), (2, 2))
    return encode_tile(pixels.reshape(TILE_PX, TILE_PX, 3))
