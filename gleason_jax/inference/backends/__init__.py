"""Ways to run a network on square blocks with a neighbor table, so that cost follows the tissue's area."""

from typing import Any, Protocol

import jax

from gleason_jax.networks.weights import Weights


class Backend(Protocol):
    """Equal backends share their compiled code, so each is a frozen dataclass."""

    def prepare(self, weights: Weights) -> Any:
        """One network's weights, rearranged on the host into the arrays that `logits` takes."""

    def logits(self, weights: Any, pixels: jax.Array, neighbors: jax.Array, count: jax.Array) -> jax.Array:
        """Logits `[blocks, s / 32, s / 32, classes]` for uint8 `pixels` `[blocks, s, s, 3]`.

        Only the first `count` blocks are real, and the result for the others is arbitrary.
        """
