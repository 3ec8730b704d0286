"""Batches that depend on the step alone, drawn ahead by Grain."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

# A named tuple of arrays.
Example = TypeVar("Example", bound=tuple)


def example_batches(
    sampler: Callable[[int], Example], batch: int, reuse: int, workers: int, steps: range, part: slice
) -> Iterator[Example]:
    """For each step, this process's `part` of the batch. With `workers`, they are drawn in other processes."""
    import grain

    def draw(number: int) -> Example:
        examples: list[Any] = list(map(sampler, range(number * batch, (number + 1) * batch)[part]))
        return type(examples[0])(*map(np.stack, zip(*examples, strict=True)))

    data = grain.MapDataset.range(steps.start // reuse, -(-steps.stop // reuse)).map(draw)
    batches = data.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4))
    if workers:
        batches = batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=4))
    iterator = iter(batches)
    try:
        repeated = (examples for examples in iterator for _ in range(reuse))
        yield from itertools.islice(repeated, steps.start % reuse, None)
    finally:
        iterator.close()
