"""The type that training computes in."""

import jax
import jax.numpy as jnp

from gleason_jax.common.vocabulary import TrainingPrecision
from gleason_jax.inference.devices import training_precision


def compute_type(precision: TrainingPrecision | None) -> jnp.dtype:
    """That precision, or the one that suits the device."""
    return jnp.dtype(precision or training_precision(jax.local_devices()[0]))
