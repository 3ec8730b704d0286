"""Ways to run a network on square blocks with a neighbor table, so that cost follows the tissue's area."""

from typing import Any, NamedTuple, Protocol

import jax

from gleason_jax.networks.weights import Weights


class Maps(NamedTuple):
    # `[blocks, s / 32, s / 32, classes]`.
    logits: jax.Array
    # `[blocks, s / 8, s / 8, channels]`: an early layer's output, which tells what the tissue looks like.
    textures: jax.Array


class Backend(Protocol):
    """Equal backends share their compiled code, so each is a frozen dataclass."""

    def prepare(self, weights: Weights) -> Any:
        """One network's weights, rearranged on the host into the arrays that `run` takes."""

    def run(self, weights: Any, pixels: jax.Array, neighbors: jax.Array, count: jax.Array) -> Maps:
        """The network's logits and textures for uint8 `pixels` `[blocks, s, s, 3]`.

        Only the first `count` blocks are real, and the result for the others is arbitrary.
        """
