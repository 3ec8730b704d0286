"""Losses of a cell's logits `[..., 4]` against each of the five labels, as `[..., 5]`."""

import jax
import jax.numpy as jnp
from jax.nn import log_softmax, logsumexp


def cross_entropy(logits: jax.Array) -> jax.Array:
    """Tumor of no stated pattern asks only for the three patterns' sum."""
    log_p = log_softmax(logits)
    return -jnp.concatenate([log_p, logsumexp(log_p[..., 1:], -1, keepdims=True)], axis=-1)


def ordinal(logits: jax.Array) -> jax.Array:
    """Frank and Hall's loss: binary cross-entropies for "above non-tumor", "above GP3" and "above GP4".

    Tumor of no stated pattern answers only the first. With p = (0.1, 0.2, 0.3, 0.4), GP4 costs
    -ln 0.9 - ln 0.7 - ln 0.6.
    """
    log_p = log_softmax(logits)
    above = [logsumexp(log_p[..., cut:], -1) for cut in (1, 2, 3)]
    not_above = [logsumexp(log_p[..., :cut], -1) for cut in (1, 2, 3)]
    by_class = [sum(above[:label] + not_above[label:]) for label in range(4)]
    return -jnp.stack([*by_class, above[0]], axis=-1)


LOSSES = {"cross_entropy": cross_entropy, "ordinal": ordinal}
