"""What the kernels with a matrix product share. They need a Hopper GPU, and 16-bit floats."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from gleason_kernels.tiles import LANES, TILE

TILE_PIXELS = TILE * TILE
# Inlined code needs to know which thread holds which value.
COMPILER_PARAMS = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane)
# How inlined code takes a kernel's input. JAX asks for the promise from 0.12 on.
READ_ONLY = plgpu.RefType(**({"write": False} if hasattr(plgpu.RefType, "write") else {}))  # type: ignore[arg-type]


def swizzled(columns: int = LANES) -> tuple:
    """The arrangement in shared memory that the tensor cores read."""
    return plgpu.TilingTransform((8, columns)), plgpu.SwizzleTransform(2 * columns)  # type: ignore[abstract]


def multiprocessors() -> int:
    # Without a card, kernels can still be lowered.
    return getattr(jax.local_devices()[0], "core_count", 1)


def finished(sums: jax.Array, bias: Any, relu: bool, dtype: jnp.dtype) -> jax.Array:
    """A product's float32 `sums` with the reference `bias` added to each row, as `dtype`."""
    row = plgpu.load(bias, layout=plgpu.Layout.WGMMA.reduce(0), optimized=False)
    values = (sums + lax.broadcast_in_dim(row, sums.shape, (1,))).astype(dtype)
    return jnp.maximum(values, 0) if relu else values


def rows_of(tile: jax.Array) -> pl.Slice:
    return pl.ds(tile * TILE_PIXELS, TILE_PIXELS)
