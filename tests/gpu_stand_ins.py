"""Plain statements of what the GPU's kernels compute, so that the code around them runs without a card."""

import jax.numpy as jnp

from gleason_jax.inference.backends.gpu import fused
from gleason_kernels import convolve, reference
from gleason_kernels.gpu import depthwise, pooling, stem
from gleason_kernels.tiles import as_blocks, as_tiles


def bordered_depthwise(blocks, neighbors, taps, relu):
    framed = reference.with_border(blocks.astype(jnp.float32), neighbors, len(taps) // 2, len(taps) // 2)
    return reference.depthwise(jnp.maximum(framed, 0) if relu else framed, taps)


def separable(tiles, neighbors, count, taps, kernel, bias, residual, relu, pooled):
    y = bordered_depthwise(tiles, neighbors, taps, relu[0]) @ kernel + bias
    y = (jnp.maximum(y, 0) if relu[1] else y) + (0 if residual is None else residual)
    for _ in range(2 * pooled):
        windows = [y[:, :1], *(y[:, start : start + 3] for start in range(0, 8, 2))]
        y = jnp.stack([window.max(1) for window in windows], axis=2)
    return y


def pool_and_add(maxima, tiles, neighbors, count, kernel, bias, across):
    rows, pixels = pooling.source_rows(neighbors)
    pooled = jnp.where(rows[..., None] < 0, 0, maxima.reshape(-1, len(bias))[rows]).max(-2)
    return as_blocks(pooled + tiles.reshape(-1, len(kernel))[pixels[..., 0]] @ kernel + bias, across)


def two_convolutions(framed, count, first, second):
    hidden = jnp.maximum(convolve(framed[..., :3], first[0], 2) + first[1], 0) * (1 - framed[:, :-2:2, :-2:2, 3:])
    return as_tiles(jnp.maximum(convolve(hidden, second[0]) + second[1], 0))


def install(monkeypatch):
    monkeypatch.setattr(depthwise, "bordered_depthwise", bordered_depthwise)
    monkeypatch.setattr(stem, "stem", two_convolutions)
    monkeypatch.setattr(fused, "separable", separable)
    monkeypatch.setattr(fused, "pool_and_add", pool_and_add)
