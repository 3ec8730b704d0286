"""How the XLA and CPU backends cut a network into stages, and send blocks through a stage in groups."""

from collections.abc import Callable

import jax
from jax import lax

# The stem and the entry modules have the largest activations and the thinnest frames, so
# recomputing their frames costs less than storing every layer. Later layers are a stage each.
ENTRY_STAGES = (slice(0, 2), slice(2, 3), slice(3, 4))
# The one that ends with the layer whose output is the textures.
TEXTURE_STAGE = 1


def in_groups(
    stage: Callable[[jax.Array, jax.Array], jax.Array],
    x: jax.Array,
    neighbors: jax.Array,
    count: jax.Array,
    group_px: int,
    allocate: Callable[[jax.ShapeDtypeStruct], jax.Array],
) -> jax.Array:
    """Runs `stage` on about `group_px` pixels of the blocks `x` at a time, and skips the groups past `count`.

    `stage` takes a group's rows of the neighbor table, and how many real blocks are left.
    """
    blocks, size = x.shape[:2]
    group = max(d for d in range(1, blocks + 1) if blocks % d == 0 and (d == 1 or d * size**2 <= group_px))

    def run(index: jax.Array) -> jax.Array:
        return stage(lax.dynamic_slice_in_dim(neighbors, index * group, group), count - index * group)

    def run_and_store(index: jax.Array, output: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(output, run(index), index * group, 0)

    one = jax.eval_shape(run, count)
    output = allocate(jax.ShapeDtypeStruct((blocks, *one.shape[1:]), one.dtype))
    return lax.fori_loop(0, -(-count // group), run_and_store, output)
