"""The same Xception on each library's stock layers, as peers for the training benchmark."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from gleason_jax.networks.architecture import Architecture, Layer
from gleason_jax.networks.forward import INPUT_SCALE, POOL_PADDING, WHITE, LayerSteps, forward, padding
from gleason_jax.networks.network import Network
from gleason_jax.networks.weights import NORM_EPSILON, Weights


class StockXception(Network, LayerSteps[jax.Array]):
    """On `nnx.Conv` with feature groups, and `nnx.max_pool`."""

    def __init__(self, architecture: Architecture, weights: Weights, dtype: Any) -> None:
        self.architecture, self.dtype = architecture, dtype
        self.parts: nnx.Dict = nnx.Dict()
        rngs = nnx.Rngs(0)

        def convolution(kernel: np.ndarray, stride: int, groups: int) -> nnx.Conv:
            return nnx.Conv(
                kernel.shape[2] * groups,
                kernel.shape[3],
                kernel.shape[:2],
                stride,
                feature_group_count=groups,
                use_bias=False,
                dtype=dtype,
                kernel_init=lambda *_: jnp.asarray(kernel),
                rngs=rngs,
            )

        for layer in architecture.layers:
            self.parts[layer.name] = convolution(weights[f"{layer.name}.kernel"], layer.stride, 1)
            if layer.separable:
                self.parts[f"{layer.name}_depthwise"] = convolution(
                    weights[f"{layer.name}.depthwise"][:, :, None], 1, layer.inputs
                )
            if layer.normalized:
                self.parts[f"{layer.name}_norm"] = nnx.BatchNorm(
                    layer.outputs, epsilon=NORM_EPSILON, dtype=dtype, rngs=rngs
                )

    def __call__(self, pixels: jax.Array, tissue: jax.Array | None = None) -> jax.Array:
        return forward(self, self.architecture.modules, (WHITE - pixels.astype(self.dtype)) * INPUT_SCALE)

    def relu(self, x: jax.Array) -> jax.Array:
        return nnx.relu(x)

    def depthwise(self, x: jax.Array, layer: Layer) -> jax.Array:
        return self.parts[f"{layer.name}_depthwise"](x)

    def convolve(self, x: jax.Array, layer: Layer, size: int) -> jax.Array:
        x = self.parts[layer.name](x)
        return self.parts[f"{layer.name}_norm"](x) if layer.normalized else x

    def pool(self, x: jax.Array) -> jax.Array:
        return nnx.max_pool(jnp.pad(x, ((0, 0), POOL_PADDING, POOL_PADDING, (0, 0))), (3, 3), (2, 2))

    def add(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return x + y


def torch_step(
    architecture: Architecture, weights: Weights, pixels: np.ndarray, labels: np.ndarray
) -> Callable[[], float]:
    """One AdamW step of eager PyTorch on the CPU, in float32 and channels-last order. It returns the loss."""
    import torch
    from torch.nn import functional

    def parameter(name: str, array: np.ndarray) -> torch.Tensor:
        if array.ndim == 1:
            return torch.tensor(array, requires_grad=not name.endswith((".mean", ".var")))
        kernel = torch.tensor((array[:, :, None] if array.ndim == 3 else array).transpose(3, 2, 0, 1))
        return kernel.contiguous(memory_format=torch.channels_last).requires_grad_()

    tensors = {name: parameter(name, array) for name, array in weights.items()}

    class Operations(LayerSteps[torch.Tensor]):
        def relu(self, x: torch.Tensor) -> torch.Tensor:
            return x.relu()

        def depthwise(self, x: torch.Tensor, layer: Layer) -> torch.Tensor:
            return functional.conv2d(
                x, tensors[f"{layer.name}.depthwise"], padding=layer.kernel // 2, groups=layer.inputs
            )

        def convolve(self, x: torch.Tensor, layer: Layer, size: int) -> torch.Tensor:
            before, after = padding(size, layer.stride)
            x = functional.pad(x, (0, after - before) * 2) if after > before else x
            x = functional.conv2d(
                x, tensors[f"{layer.name}.kernel"], tensors.get(f"{layer.name}.bias"), layer.stride, before
            )
            if not layer.normalized:
                return x
            mean, variance, scale, bias = (
                tensors[f"{layer.name}.norm.{name}"] for name in ("mean", "var", "scale", "bias")
            )
            return functional.batch_norm(x, mean, variance, scale, bias, training=True, eps=NORM_EPSILON)

        def pool(self, x: torch.Tensor) -> torch.Tensor:
            return functional.max_pool2d(functional.pad(x, POOL_PADDING * 2), 3, 2)

        def add(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return x + y

    optimizer = torch.optim.AdamW([tensor for tensor in tensors.values() if tensor.requires_grad], 1e-3)

    def step() -> float:
        x = (WHITE - torch.tensor(pixels).permute(0, 3, 1, 2).float()) * INPUT_SCALE
        loss = functional.cross_entropy(forward(Operations(), architecture.modules, x), torch.tensor(labels).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
