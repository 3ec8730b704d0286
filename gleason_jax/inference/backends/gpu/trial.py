"""The trial of one module's kernels beside XLA."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gleason_jax.inference.backends.gpu.methods import Method, module_weights, run_module
from gleason_jax.inference.devices import COMPILER_OPTIONS
from gleason_jax.inference.plan import neighbor_table
from gleason_jax.networks.xception.architecture import Layer, Module
from gleason_jax.networks.xception.weights import layer_shapes
from gleason_kernels import ABSENT
from gleason_kernels.gpu.trials import Verdict, compare


class ModuleTrial(NamedTuple):
    method: Method
    module: Module
    side_px: int
    dtype: str
    blocks: int = 512

    def judge(self) -> Verdict:
        """Runs the module with random weights on ragged tissue, by this trial's method and by XLA."""
        module, generator, count = self.module, np.random.default_rng(0), self.blocks - 3
        cells = np.argwhere(generator.random((self.blocks, 8)) < 0.8)[:count]
        table = np.pad(neighbor_table(cells, 2), ((0, self.blocks - count), (0, 0), (0, 0)), constant_values=ABSENT)
        key, shape = jax.random.key(0, impl="rbg"), (self.blocks, self.side_px, self.side_px, module.layers[0].inputs)
        x = jax.random.bits(key, shape, jnp.uint8) if module.is_stem else jax.random.normal(key, shape, self.dtype)
        folded = {layer.name: _random_weights(layer, generator, self.dtype) for layer in module.all_layers}

        def compiled(method: Method) -> Callable[[], jax.Array]:
            arguments = jax.device_put((module_weights(method, module, folded), x, table, np.int32(count)))
            lowered = jax.jit(functools.partial(run_module, method, module)).lower(*arguments)
            return functools.partial(lowered.compile(COMPILER_OPTIONS), *arguments)

        kept = np.s_[:count, ..., : module.layers[-1].outputs]
        return compare(compiled("xla"), compiled(self.method), self.dtype, kept)


def _random_weights(layer: Layer, generator: np.random.Generator, dtype: str) -> dict[str, np.ndarray]:
    shapes = layer_shapes(layer)
    kernels = {
        name: generator.standard_normal(shape, np.float32) * float(np.prod(shape[:-1]) ** -0.5)
        for name, shape in shapes.items()
        if name in ("kernel", "depthwise")
    }
    narrow = {"kernel": kernels["kernel"], "bias": generator.normal(0, 0.3, layer.outputs)}
    return kernels | {name: array.astype(jnp.dtype(dtype)) for name, array in narrow.items()}
