"""Runs the CPU kernels beside XLA's plain operations, and prints the verdict as a line of JSON.

python -m gleason_kernels.cpu.trial fused
"""

import functools
import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gleason_kernels import ABSENT, convolve, reference
from gleason_kernels.cpu.verdict import Kernels, Verdict

# The root mean square error as a share of the result's spread, by the products' bits. It is about twice what
# rounding gives in integers. A single value may be ten times as far off.
_TOLERANCES = {32: 1e-5, 16: 5e-4, 8: 0.02}
_BLOCKS = 9


class _Comparison(NamedTuple):
    name: str
    bits: int
    found: Any
    expected: Any


class _Layer(NamedTuple):
    kind: str
    size: int
    stride: int = 1
    side: int = 8
    margins: tuple[int, int] = (0, 0)
    # With a frame, each block brings this many pixels of its surroundings.
    frame: int | None = None
    relu: tuple[bool, bool] = (False, False)
    has_addend: bool = False


# Each branch of the kernel is taken by one of these, in each number of bits that it has.
_FLOAT_LAYERS = (
    _Layer("image", 3, 2, side=16, margins=(2, 3), relu=(False, True)),
    _Layer("pool", 3, 2, margins=(1, 1), frame=3, has_addend=True),
)
_PRODUCT_LAYERS = (
    _Layer("dense", 3, margins=(1, 2), frame=3, relu=(False, True)),
    _Layer("dense", 1, 2),
    _Layer("separable", 3, relu=(True, False), has_addend=True),
    _Layer("separable", 5, margins=(1, 2), frame=4),
    _Layer("separable", 7, side=2),
)


def try_kernels(kernels: Kernels) -> Verdict:
    """Compares the kernels with XLA in this process."""
    generator = np.random.default_rng(0)
    try:
        import numba

        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return Verdict("unavailable", "The CPU kernels cannot be built, because NUMBA_DISABLE_JIT is set.")
        for name, bits, found, expected in (_fused_layers if kernels == "fused" else _depthwise_steps)(generator):
            errors = (np.asarray(found) - np.asarray(expected)) / np.std(np.asarray(expected))
            if not (error := max(np.sqrt(np.mean(errors**2)), np.abs(errors).max() / 10)) < _TOLERANCES[bits]:
                return Verdict("differ", f"The CPU kernels differ from XLA by {error:.2%} in {name} in {bits} bits.")
    except Exception as error:  # Whatever Numba, LLVM or XLA objects to, XLA alone can serve.
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        return Verdict("unavailable", f"The CPU kernels cannot be built or run here ({cause}).")
    return Verdict("match")


def _fused_layers(generator: np.random.Generator) -> Iterator[_Comparison]:
    table = generator.integers(ABSENT, _BLOCKS, (_BLOCKS, 5, 5), np.int32)
    table[:, 2, 2] = range(_BLOCKS)
    for layer in _FLOAT_LAYERS:
        yield from _fused_layer(generator, table, layer, [32])
    for layer in _PRODUCT_LAYERS:
        yield from _fused_layer(generator, table, layer, list(_TOLERANCES))


def _fused_layer(
    generator: np.random.Generator, table: np.ndarray, layer: _Layer, all_bits: list[int]
) -> Iterator[_Comparison]:
    from gleason_kernels.cpu.fused import Blocks, Window, fused_layer, pack_layer

    def draw(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32)

    # Neither count fills whole vectors of 16, and together they are enough for a product in integers.
    is_image, is_pool, is_separable = (layer.kind == kind for kind in ("image", "pool", "separable"))
    inputs, outputs = 3 if is_image else 72, 72 if is_pool else 104
    shape, width = (_BLOCKS, layer.side, layer.side, inputs), layer.side // layer.stride + sum(layer.margins)
    x = generator.integers(0, 256, shape, np.uint8) if is_image else draw(*shape)
    taps = draw(layer.size, layer.size, inputs) / layer.size if is_separable else None
    kernel = draw(*[1 if is_separable else layer.size] * 2, inputs, outputs) / np.float32(inputs**0.5)
    bias, addend = draw(outputs), draw(_BLOCKS, width, width, outputs) if layer.has_addend else None
    window = Window(layer.size, layer.stride, max(layer.size - layer.stride, 0) // 2)

    @jax.jit
    def both_ways(x: jax.Array, table: jax.Array, arrays: tuple, packed: list) -> tuple[list[jax.Array], jax.Array]:
        source = x if layer.frame is None else reference.with_border(x, table, layer.frame, layer.frame)
        run = functools.partial(fused_layer, Blocks(source, layer.side, layer.frame), table, jnp.array(_BLOCKS), window)
        found = [run(layer.margins, one, outputs, layer.relu, arrays[-1]) for one in packed]
        return found, _by_xla(layer, window.pad_before, x, table, *arrays)

    packed = [None if is_pool else pack_layer(kernel, bias, taps, bits, is_image) for bits in all_bits]
    results, expected = both_ways(x, table, (taps, kernel, bias, addend), packed)
    name = f"a {layer.size} × {layer.size} {layer.kind} layer"
    return (_Comparison(name, bits, found, expected) for bits, found in zip(all_bits, results, strict=True))


def _by_xla(layer: _Layer, pad_before: int, x: jax.Array, table: jax.Array, *arrays: Any) -> jax.Array:
    taps, kernel, bias, addend = arrays
    before, after = (margin * layer.stride for margin in layer.margins)
    x = 255 - x.astype(jnp.float32) if layer.kind == "image" else x
    x = reference.with_border(x, table, before + pad_before, after + max(layer.size - layer.stride, 0) - pad_before)
    x = jnp.maximum(x, 0) if layer.relu[0] else x
    if layer.kind == "pool":
        x = reference.max_pool(x)
    else:
        x = convolve(x if taps is None else reference.depthwise(x, taps), kernel, layer.stride) + bias
    x = jnp.maximum(x, 0) if layer.relu[1] else x
    return x if addend is None else x + addend


def _depthwise_steps(generator: np.random.Generator) -> Iterator[_Comparison]:
    from gleason_kernels.cpu import depthwise

    @jax.jit
    def both_ways(x: jax.Array, taps: jax.Array, cotangent: jax.Array) -> tuple[tuple, tuple]:
        margin = (len(taps) // 2,) * 2
        padded = jnp.pad(x, ((0, 0), margin, margin, (0, 0)))
        expected, backward = jax.vjp(functools.partial(reference.depthwise, padded), taps)
        gradients = depthwise.tap_gradients(x, cotangent, len(taps))
        return (depthwise.convolve(x, taps), expected), (gradients, *backward(cotangent))

    # Each image is tall enough for two bands, and each width leaves another rest after its runs of four.
    for size, width in ((3, 36), (3, 39), (5, 37), (7, 38)):
        x, cotangent = generator.standard_normal((2, 2, 45, width, 24), np.float32)
        result, gradients = both_ways(x, generator.standard_normal((size, size, 24), np.float32), cotangent)
        yield _Comparison(f"a {size} × {size} depthwise convolution", 32, *result)
        yield _Comparison(f"a {size} × {size} depthwise convolution's gradient", 32, *gradients)


if __name__ == "__main__":
    print(json.dumps(try_kernels("fused" if sys.argv[1] == "fused" else "depthwise")))
