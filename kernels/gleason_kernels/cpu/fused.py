"""A whole layer on blocks in one pass: border, ReLU, depthwise convolution, matrix product, bias and residual.

Output is made line by line. A line's source rows are gathered into a ring, its window becomes rows of a matrix,
and every few lines those are multiplied and written. Only the input and the output leave the cache.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gleason_kernels.cpu.depthwise import RUN, convolve_row
from gleason_kernels.cpu.ffi import Task, operand, result, setting
from gleason_kernels.cpu.pointers import float32s, inlined, int32s, memset, routine, uint8s
from gleason_kernels.cpu.products import PANEL_COLUMNS, TILE_ROWS, multiply_rows, pack, quantize_row
from gleason_kernels.cpu.vectors import (
    FLOAT_BYTES,
    LANES,
    VECTOR_BYTES,
    add,
    at_least,
    load,
    multiply,
    multiply_add,
    splat,
    store,
)

_DEPTHWISE, _DENSE, _POOL = range(3)
# The operands, and then the settings, of the task.
_SOURCE, _NEIGHBORS, _COUNT, _TAPS, _PACKED, _COLUMNS, _ADDEND = range(7)
_KIND, _WINDOW, _STRIDE, _ORIGIN, _SIZE, _FRAME = range(6)
_IS_IMAGE, _RELU_BEFORE, _RELU_AFTER, _AS_INTEGERS, _HAS_ADDEND = range(6, 11)
_ITEM_LINES, _BATCH_LINES, _RING_ROW_BYTES, _FLOATS, _LINE_AT, _ROWS_AT, _SCALES_AT, _SUMS_AT = range(11, 19)
_UNFRAMED = -1

# Below this many weights, quantizing a row costs more than it saves.
_SMALLEST_INTEGER_PRODUCT = 64 * 64
# Rows that are multiplied together: enough to pay for loading the weights, and few enough to stay in cache.
_BATCH_ROWS = 96
_ITEM_ROWS = 384


class PackedLayer(NamedTuple):
    # `[k, k, inputs]`, or empty without a depthwise convolution.
    taps: Any
    packed: Any
    # `[2, outputs]`: scale and bias.
    columns: Any


@dataclass(frozen=True)
class Blocks:
    """`values` is `[blocks, h, h, channels]`: float32, or an image in uint8, which is read as (255 - value) / 128."""

    values: jax.Array
    size: int
    # Pixels of its surroundings that each block holds before its own. With `None` they come from its neighbors.
    frame: int | None = None


@dataclass(frozen=True)
class Window:
    size: int
    stride: int
    pad_before: int


def uses_integers(inputs: int, outputs: int, allowed: bool) -> bool:
    return allowed and inputs * outputs >= _SMALLEST_INTEGER_PRODUCT and inputs % LANES == 0 and outputs >= LANES


def pack_layer(kernel: np.ndarray, bias: np.ndarray, taps: np.ndarray | None, integers: bool) -> PackedLayer:
    """`kernel` is `[k, k, inputs, outputs]`. With `integers`, a large product is made in 16 bits."""
    matrix = kernel.reshape(-1, kernel.shape[-1])
    packed, scales = pack(matrix, uses_integers(*matrix.shape, integers))
    columns = np.stack([scales, np.pad(bias, (0, len(scales) - len(bias)))]).astype(np.float32)
    return PackedLayer(np.zeros(0, np.float32) if taps is None else taps.astype(np.float32), packed, columns)


def fused_layer(
    x: Blocks,
    neighbors: jax.Array,
    count: jax.Array,
    window: Window,
    margins: tuple[int, int],
    layer: PackedLayer | None = None,
    outputs: int | None = None,
    relu: tuple[bool, bool] = (False, False),
    addend: jax.Array | None = None,
) -> jax.Array:
    """`[len(neighbors), h, h, outputs]` for the first `count` blocks, with `margins` of their surroundings.

    Without a `layer` it is a max pool. `relu` is for before and after. Absent neighbors count as zeros.
    """
    channels, size, span = x.values.shape[-1], x.size // window.stride, neighbors.shape[1]
    width, origin = margins[0] + size + margins[1], -margins[0] * window.stride - window.pad_before
    source_px = (width - 1) * window.stride + window.size
    after = origin + source_px - x.size
    if max(-origin, after) > span // 2 * x.size:
        raise ValueError(f"A {span} × {span} neighbor table is too small for this border on {x.size} px blocks.")
    if x.frame is not None and (-origin > x.frame or x.frame + x.size + after > x.values.shape[1]):
        raise ValueError("The blocks' frame is too narrow for this layer.")
    kind = _POOL if layer is None else _DEPTHWISE if layer.taps.size else _DENSE
    layer, outputs = layer or PackedLayer(*[jnp.zeros((0, 0, 0))] * 3), outputs or channels
    inputs = channels * (window.size**2 if kind == _DENSE else 1)
    floats, batch_lines = _in_lanes(inputs), _batch_lines(width)
    item_lines, rows = batch_lines * max(1, _ITEM_ROWS // (batch_lines * width)), batch_lines * width + TILE_ROWS
    ring_row = _in_lanes((source_px + RUN) * channels)
    areas = [window.size * ring_row, width * floats, rows * floats, rows, rows * len(layer.packed) * PANEL_COLUMNS]
    *starts, scratch_bytes = np.cumsum([FLOAT_BYTES * 2 * _in_lanes(area // 2 + LANES) for area in areas]).tolist()
    settings = [
        *(kind, window.size, window.stride, origin, x.size, _UNFRAMED if x.frame is None else x.frame),
        *(x.values.dtype == jnp.uint8, *relu, kind != _POOL and layer.packed.shape[1] < inputs, addend is not None),
        *(item_lines, batch_lines, ring_row * FLOAT_BYTES, floats, *starts),
    ]
    shape = jax.ShapeDtypeStruct((len(neighbors), width, width, _in_lanes(outputs)), jnp.float32)
    if addend is not None and addend.shape != shape.shape:
        raise ValueError(f"An addend of shape {addend.shape} does not fit {shape.shape}.")
    operands = (
        x.values,
        neighbors.astype(jnp.int32),
        count.astype(jnp.int32),
        *layer,
        count if addend is None else addend,
    )
    items = math.ceil(len(neighbors) * width / item_lines)
    return _run_layer(shape, *operands, items=items, scratch_bytes=scratch_bytes, settings=settings)[..., :outputs]


def unwritten(shape: tuple[int, ...], after: jax.Array) -> jax.Array:
    """float32 memory that costs nothing until it is written, and is not set aside before `after` exists."""
    return _run_layer(jax.ShapeDtypeStruct(shape, jnp.float32), after, items=0)


def _in_lanes(floats: int) -> int:
    return -(-floats // LANES) * LANES


def _batch_lines(width: int) -> int:
    least = max(1, round(_BATCH_ROWS / width))
    return min(range(least, least + 1 + least // 2), key=lambda lines: -(lines * width) % TILE_ROWS / lines)


@routine
def _gather_row(frame: int, block: int, y: int, length: int, target: int) -> None:
    """`length` pixels of the source row `y`, counted from the block's own first pixel."""
    (source, shape), (table, table_shape) = operand(frame, _SOURCE), operand(frame, _NEIGHBORS)
    side, channels, span = shape[1], shape[3], table_shape[1]
    size, border, x = setting(frame, _SIZE), setting(frame, _FRAME), setting(frame, _ORIGIN)
    floor = splat(0.0 if setting(frame, _RELU_BEFORE) else -np.inf)
    owners, end = (block * span + y // size + span // 2) * span + span // 2, x + length
    while x < end:
        stop = min(end, (x // size + 1) * size)
        owner, floats = int32s(table)[owners + x // size], (stop - x) * channels
        if border == _UNFRAMED:
            start = ((owner * side + y % size) * side + x % size) * channels
        else:
            start = ((block * side + y + border) * side + x + border) * channels
        if owner < 0:
            memset(target, 0, floats * FLOAT_BYTES)
        elif setting(frame, _IS_IMAGE):
            for index in range(floats):
                float32s(target)[index] = np.float32(255 - np.int32(uint8s(source)[start + index])) * np.float32(
                    1 / 128
                )
        else:
            for offset in range(0, floats * FLOAT_BYTES, VECTOR_BYTES):
                store(target + offset, at_least(load(source + start * FLOAT_BYTES + offset), floor))
        x, target = stop, target + floats * FLOAT_BYTES


@routine
def _unfold_row(frame: int, ring: int, first: int, pixel: int, target: int, width: int) -> None:
    """Each window's pixels in a row. Copies run over by up to a vector, into what is written next."""
    window, stride, row_bytes = setting(frame, _WINDOW), setting(frame, _STRIDE), setting(frame, _RING_ROW_BYTES)
    target_bytes = setting(frame, _FLOATS) * FLOAT_BYTES
    for x in range(width):
        slot = first
        for row in range(window):
            source, part = (
                ring + slot * row_bytes + x * stride * pixel,
                target + x * target_bytes + row * window * pixel,
            )
            for offset in range(0, window * pixel, VECTOR_BYTES):
                store(part + offset, load(source + offset))
            slot = slot + 1 if slot + 1 < window else 0


@routine
def _pool_row(frame: int, ring: int, pixel: int, offset: int, width: int) -> None:
    target, addend, row_bytes = result(frame, 0)[0], operand(frame, _ADDEND)[0], setting(frame, _RING_ROW_BYTES)
    has_addend = setting(frame, _HAS_ADDEND)
    for x in range(width):
        for channel in range(0, pixel, VECTOR_BYTES):
            source, place = ring + 2 * x * pixel + channel, offset + x * pixel + channel
            best = load(source)
            for tap in range(1, 9):
                best = at_least(best, load(source + tap // 3 * row_bytes + tap % 3 * pixel))
            store(target + place, add(best, load(addend + place)) if has_addend else best)


@inlined
def _row_bytes(frame: int) -> int:
    return setting(frame, _FLOATS) * (2 if setting(frame, _AS_INTEGERS) else FLOAT_BYTES)


@routine
def _multiply_and_write(frame: int, scratch: int, count: int, first_pixel: int) -> None:
    (packed, shape), (columns, _), (target, target_shape) = (
        operand(frame, _PACKED),
        operand(frame, _COLUMNS),
        result(frame, 0),
    )
    as_integers, sums = setting(frame, _AS_INTEGERS) != 0, scratch + setting(frame, _SUMS_AT)
    multiply_rows(scratch + setting(frame, _ROWS_AT), _row_bytes(frame), count, packed, shape, as_integers, sums)
    pixel, sums_bytes = target_shape[3] * FLOAT_BYTES, shape[0] * PANEL_COLUMNS * FLOAT_BYTES
    addend, has_addend = operand(frame, _ADDEND)[0], setting(frame, _HAS_ADDEND)
    floor, scales = (
        splat(0.0 if setting(frame, _RELU_AFTER) else -np.inf),
        float32s(scratch + setting(frame, _SCALES_AT)),
    )
    for row in range(count):
        scale, place = splat(scales[row] if as_integers else np.float32(1)), (first_pixel + row) * pixel
        for channel in range(0, pixel, VECTOR_BYTES):
            gain, bias = multiply(scale, load(columns + channel)), load(columns + sums_bytes + channel)
            values = at_least(multiply_add(load(sums + row * sums_bytes + channel), gain, bias), floor)
            store(target + place + channel, add(values, load(addend + place + channel)) if has_addend else values)


@Task
def _run_layer(frame: int, item: int, scratch: int) -> None:
    kind, window, stride = setting(frame, _KIND), setting(frame, _WINDOW), setting(frame, _STRIDE)
    width, pixel = result(frame, 0)[1][1], operand(frame, _SOURCE)[1][3] * FLOAT_BYTES
    ring_bytes, row_bytes, as_integers = (
        setting(frame, _RING_ROW_BYTES),
        _row_bytes(frame),
        setting(frame, _AS_INTEGERS),
    )
    blocks = min(int32s(operand(frame, _COUNT)[0])[0], result(frame, 0)[1][0])
    start = item * setting(frame, _ITEM_LINES)
    stop, gathered, waiting = min(start + setting(frame, _ITEM_LINES), blocks * width), 0, 0
    for line in range(start, stop):
        block, top = line // width, line % width * stride
        if line == start or top == 0:
            gathered = 0
        for row in range(max(gathered, top), top + window):
            y, length = row + setting(frame, _ORIGIN), (width - 1) * stride + window
            _gather_row(frame, block, y, length, scratch + row % window * ring_bytes)
        gathered = top + window
        if kind == _POOL:
            _pool_row(frame, scratch, pixel, line * width * pixel, width)
            continue
        rows = scratch + setting(frame, _ROWS_AT) + waiting * row_bytes
        made = scratch + setting(frame, _LINE_AT) if as_integers else rows
        if kind == _DEPTHWISE:
            convolve_row(scratch, top % window, ring_bytes, pixel, operand(frame, _TAPS)[0], window, made, width)
        elif not as_integers:
            _unfold_row(frame, scratch, top % window, pixel, made, width)
        scales = float32s(scratch + setting(frame, _SCALES_AT) + waiting * FLOAT_BYTES)
        for x in range(width if as_integers else 0):
            if kind == _DEPTHWISE:
                scales[x] = quantize_row(made + x * pixel, 0, 1, pixel, pixel, rows + x * row_bytes)
            else:
                corner = scratch + x * stride * pixel
                scales[x] = quantize_row(corner, top % window, window, ring_bytes, window * pixel, rows + x * row_bytes)
        waiting += width
        if waiting == setting(frame, _BATCH_LINES) * width or line + 1 == stop:
            _multiply_and_write(frame, scratch, waiting, (line + 1) * width - waiting)
            waiting = 0
