"""Time spent in each stage of a run, and which stage held the others up."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from gleason_jax.common.threads import Item, Result, map_ahead

_LIMITS = {"find tissue": "reading", "read": "reading", "network": "the network", "grade and write": "writing"}
_adding = threading.Lock()


class StageClock:
    """Stages overlap and several threads may be in one, so the sum can exceed the wall time."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.threads: dict[str, int] = {}
        self.compile_seconds = 0.0

    def map_ahead(
        self, stage: str, function: Callable[[Item], Result], items: Iterable[Item], threads: int
    ) -> Iterator[Result]:
        def timed(item: Item) -> Result:
            started = time.perf_counter()
            try:
                return function(item)
            finally:
                self.add(stage, time.perf_counter() - started)

        self.threads[stage] = threads
        return map_ahead(timed, items, threads)

    def add(self, stage: str, seconds: float) -> None:
        with _adding:
            self.seconds[stage] += seconds

    def set_aside_compiling(self, seconds: float) -> None:
        self.compile_seconds += seconds
        self.add("network", -min(seconds, self.seconds["network"]))

    def include(self, other: "StageClock") -> None:
        self.threads |= other.threads
        self.compile_seconds += other.compile_seconds
        for stage, seconds in other.seconds.items():
            self.add(stage, seconds)

    @property
    def limit(self) -> str | None:
        """The stage whose threads were busiest."""
        busy = {stage: seconds / self.threads.get(stage, 1) for stage, seconds in self.seconds.items() if seconds > 0}
        return _LIMITS[max(busy, key=busy.__getitem__)] if busy else None
