"""Batch norm as one multiply-add."""

import jax
import jax.numpy as jnp
from flax import nnx


class BatchNorm(nnx.BatchNorm):
    """Flax's own keeps a centered copy of its input for the gradient, which costs a pass over memory."""

    def __call__(self, x: jax.Array, *, mask: jax.Array | None = None) -> jax.Array:  # type: ignore[override]
        assert self.scale is not None and self.bias is not None
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        mean, variance = self.mean[...], self.var[...]
        if not self.use_running_average:
            seen = wide if mask is None else jnp.where(mask, wide, 0)
            count = x[..., 0].size if mask is None else jnp.maximum(mask.sum(), 1)
            mean = seen.sum((0, 1, 2)) / count
            variance = jnp.maximum(jnp.square(seen).sum((0, 1, 2)) / count - mean**2, 0)
            for running, new in ((self.mean, mean), (self.var, variance)):
                blend = self.momentum * running[...] + (1 - self.momentum) * jax.lax.stop_gradient(new)
                running.set_value(blend.astype(running.dtype))
        gain = self.scale[...] * jax.lax.rsqrt(variance + self.epsilon)
        return (wide * gain + (self.bias[...] - mean * gain)).astype(x.dtype)
