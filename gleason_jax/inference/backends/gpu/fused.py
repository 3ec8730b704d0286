"""A module of the network as fused kernels for a Hopper GPU. Channels are padded with zeros to the kernels' widths."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

import gleason_kernels
from gleason_jax.inference.backends.xla import FoldedWeights, network_input
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Module
from gleason_kernels.gpu import stem
from gleason_kernels.gpu.pooling import pool_and_add
from gleason_kernels.gpu.separable import separable
from gleason_kernels.tiles import LANES, TILE, as_blocks, as_tiles, tile_neighbors

_DEPTHWISE_SUMS = "float32"


def can_fuse(module: Module, side_px: int) -> bool:
    if module.is_stem:
        first, second = module.layers
        return side_px % (2 * TILE) == 0 and first.outputs <= stem.HIDDEN and second.outputs <= LANES
    return side_px % TILE == 0 and all(layer.separable for layer in module.layers)


def padded_weights(module: Module, folded: Mapping[str, Weights]) -> dict[str, Weights]:
    padded: dict[str, Weights] = {}
    for layer in module.all_layers:
        inputs, outputs = _in_lanes(layer.inputs), _in_lanes(layer.outputs)
        if module.is_stem:
            inputs, outputs = (layer.inputs, stem.HIDDEN) if layer == module.layers[0] else (stem.HIDDEN, LANES)
        arrays = folded[layer.name]
        padded[layer.name] = {
            "kernel": _widened(arrays["kernel"], inputs, outputs),
            "bias": _widened(arrays["bias"], outputs).astype(np.float32),
            **({"depthwise": _widened(arrays["depthwise"], inputs).astype(_DEPTHWISE_SUMS)} if layer.separable else {}),
        }
    return padded


def run_fused(
    weights: FoldedWeights, module: Module, x: jax.Array, neighbors: jax.Array, count: jax.Array
) -> jax.Array:
    if module.is_stem:
        return _run_stem(weights, module, x, neighbors, count)
    across = x.shape[1] // TILE
    x = as_tiles(jnp.pad(x, [*[(0, 0)] * 3, (0, -x.shape[3] % LANES)]))
    y, neighbors, count = x, tile_neighbors(neighbors, across), count * across**2
    for layer in module.layers:
        arrays, is_last = weights[layer.name], layer == module.layers[-1]
        y = separable(
            *(y, neighbors, count, arrays["depthwise"], arrays["kernel"][0, 0], arrays["bias"]),
            residual=x if is_last and module.adds_input else None,
            relu=(layer.relu_before, layer.relu_after),
            pooled=is_last and bool(module.shortcut),
        )
    if not module.shortcut:
        return as_blocks(y, across)
    arrays = weights[module.shortcut.name]
    return pool_and_add(y, x, neighbors, count, arrays["kernel"][0, 0], arrays["bias"], across)


def _run_stem(
    weights: FoldedWeights, module: Module, pixels: jax.Array, neighbors: jax.Array, count: jax.Array
) -> jax.Array:
    first, second = ((weights[layer.name]["kernel"], weights[layer.name]["bias"]) for layer in module.layers)
    side, dtype = pixels.shape[1], first[0].dtype
    is_present = gleason_kernels.presence(neighbors, side, *stem.FRAME)
    values = network_input(gleason_kernels.with_border(pixels, neighbors, *stem.FRAME), dtype)
    framed = jnp.concatenate([jnp.where(is_present, values, 0), (~is_present).astype(dtype)], axis=-1)
    return as_blocks(stem.stem(framed, count, first, second), side // (2 * TILE))


def _in_lanes(channels: int) -> int:
    return -(-channels // LANES) * LANES


def _widened(array: np.ndarray, *last_axes: int) -> np.ndarray:
    shape = (*array.shape[: -len(last_axes)], *last_axes)
    return np.pad(array, [(0, wanted - has) for wanted, has in zip(shape, array.shape, strict=True)])
