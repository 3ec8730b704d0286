"""Optax optimizers for a recipe's settings."""

import functools
from collections.abc import Callable

import jax
import optax

from gleason_jax.training.recipe import AdamW, Optimizer, RmsProp


def _kernels_only(parameters: optax.Params) -> optax.Params:
    return jax.tree.map(lambda array: array.ndim > 1, parameters)


# Cached, so that stages with the same settings share one compiled step.
@functools.cache
def build_optimizer(
    settings: Optimizer, steps: int, decayed: Callable[[optax.Params], optax.Params] = _kernels_only
) -> optax.GradientTransformation:
    """`decayed` marks the parameters that AdamW's weight decay applies to."""
    if isinstance(settings, RmsProp):
        rate = optax.exponential_decay(settings.rate, settings.rate_decay_steps, settings.rate_decay)
    else:
        floor = settings.rate / 100 if isinstance(settings, AdamW) else 0.0
        rate = optax.warmup_cosine_decay_schedule(
            floor, settings.rate, int(settings.warmup_share * steps), steps, floor
        )
    if isinstance(settings, AdamW):
        adamw = optax.adamw(rate, weight_decay=settings.weight_decay, mask=decayed)
        return optax.chain(optax.clip_by_global_norm(5.0), adamw)
    # TensorFlow 1 starts the mean square at one. From Optax's zero, the first steps are far larger.
    return optax.rmsprop(rate, settings.decay, settings.epsilon, initial_scale=1.0, momentum=settings.momentum)
