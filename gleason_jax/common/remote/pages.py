"""Parts of files that were fetched lately, and the fewest requests for the parts that were not."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence

from gleason_jax.common.remote.versions import Span

_KEPT_BYTES = 128 << 20
# What Python needs for a page besides its bytes.
_OVERHEAD_BYTES = 256
_PAGES_A_FILE, _SMALLEST_PAGE, _LARGEST_PAGE = 16_384, 1 << 10, 1 << 14
# A gap this small costs less than another request.
_GAP_PAGES = 4
# Several requests carry more than one does.
_LONGEST_REQUEST = 2 << 20


def page_bytes(size: int) -> int:
    """Small in a small file, so that rounding to pages adds little to the share that is fetched."""
    return min(max(size // _PAGES_A_FILE, _SMALLEST_PAGE), _LARGEST_PAGE)


class Pages:
    """A slide is opened anew for each chunk of its cells, and neighboring chunks share tiles."""

    def __init__(self, kept_bytes: int = _KEPT_BYTES) -> None:
        self._pages: OrderedDict[tuple[Hashable, int], bytes] = OrderedDict()
        self._room = kept_bytes
        self._lock = threading.Lock()

    def read(
        self, file: Hashable, size: int, spans: Sequence[Span], fetch: Callable[[list[Span]], list[bytes]]
    ) -> list[bytes]:
        """The bytes of each span, which lies within the file's `size`. `fetch` is called once at most."""
        step = page_bytes(size)
        ranges = [range(start // step, -(-stop // step)) for start, stop in spans]
        wanted = {number for numbers in ranges for number in numbers}
        with self._lock:
            found = {number: self._pages[file, number] for number in wanted if (file, number) in self._pages}
        if missing := _runs(sorted(wanted - found.keys()), _LONGEST_REQUEST // step):
            blocks = fetch([(first * step, min(end * step, size)) for first, end in missing])
            for (first, _), block in zip(missing, blocks, strict=True):
                found |= {first + at // step: block[at : at + step] for at in range(0, len(block), step)}
        self._keep(file, found)
        return [
            b"".join(found[number] for number in numbers)[start % step :][: stop - start]
            for (start, stop), numbers in zip(spans, ranges, strict=True)
        ]

    def _keep(self, file: Hashable, pages: dict[int, bytes]) -> None:
        with self._lock:
            for number, page in pages.items():
                if self._pages.pop((file, number), None) is None:
                    self._room -= len(page) + _OVERHEAD_BYTES
                self._pages[file, number] = page
            while self._room < 0:
                self._room += len(self._pages.popitem(last=False)[1]) + _OVERHEAD_BYTES


def _runs(numbers: Iterable[int], longest: int) -> list[Span]:
    runs: list[Span] = []
    for number in numbers:
        if runs and number - runs[-1][1] <= _GAP_PAGES and number - runs[-1][0] < longest:
            runs[-1] = runs[-1][0], number + 1
        else:
            runs.append((number, number + 1))
    return runs
