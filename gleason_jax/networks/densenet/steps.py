"""What the Flax module and the folded network do alike. It needs no Flax."""

import jax
import jax.numpy as jnp

from gleason_jax.networks.imagenet import torch_max_pool


class PlainSteps:
    """The operations without weights."""

    def join(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.concatenate([x, y], axis=-1)

    def max_pool(self, x: jax.Array) -> jax.Array:
        return torch_max_pool(x)

    def mean_pool(self, x: jax.Array) -> jax.Array:
        return (x[:, ::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, ::2] + x[:, 1::2, 1::2]) / 4
