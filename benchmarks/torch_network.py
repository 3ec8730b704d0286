"""The same Xception on PyTorch, as a peer for training and for a GPU, and as WSInfer's model."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture, Layer
from gleason_jax.networks.xception.forward import INPUT_SCALE, POOL_PADDING, WHITE, LayerSteps, forward, padding
from gleason_jax.networks.xception.weights import NORM_EPSILON


class TorchXception(LayerSteps[torch.Tensor]):
    """In channels-last order: float32 on the CPU, and bfloat16 on a GPU."""

    def __init__(self, architecture: Architecture, weights: Weights, is_training: bool, on_gpu: bool = False) -> None:
        self.modules, self.is_training = architecture.modules, is_training
        self.tensors = {name: _tensor(array) for name, array in weights.items()}
        if on_gpu:
            self.tensors = {name: tensor.to("cuda", torch.bfloat16) for name, tensor in self.tensors.items()}
        for name, tensor in self.tensors.items():
            tensor.requires_grad_(is_training and not name.endswith((".mean", ".var")))

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """`[n, 3, h, w]` in 0..255."""
        return forward(self, self.modules, (WHITE - pixels) * INPUT_SCALE)

    def relu(self, x: torch.Tensor) -> torch.Tensor:
        return x.relu()

    def depthwise(self, x: torch.Tensor, layer: Layer) -> torch.Tensor:
        return functional.conv2d(
            x, self.tensors[f"{layer.name}.depthwise"], padding=layer.kernel // 2, groups=layer.inputs
        )

    def convolve(self, x: torch.Tensor, layer: Layer, size: int) -> torch.Tensor:
        before, after = padding(size, layer.stride)
        x = functional.pad(x, (0, after - before) * 2) if after > before else x
        kernel, bias = self.tensors[f"{layer.name}.kernel"], self.tensors.get(f"{layer.name}.bias")
        x = functional.conv2d(x, kernel, bias, layer.stride, before)
        if not layer.normalized:
            return x
        mean, variance, scale, bias = (
            self.tensors[f"{layer.name}.norm.{name}"] for name in ("mean", "var", "scale", "bias")
        )
        return functional.batch_norm(x, mean, variance, scale, bias, training=self.is_training, eps=NORM_EPSILON)

    def pool(self, x: torch.Tensor) -> torch.Tensor:
        return functional.max_pool2d(functional.pad(x, POOL_PADDING * 2), 3, 2)

    def add(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x + y


def compiled_on_gpu(architecture: Architecture, weights: Weights) -> Callable[[torch.Tensor], torch.Tensor]:
    """From uint8 `[n, h, w, 3]` on the GPU to float32 logits `[n, h / 32, w / 32, classes]`, by `torch.compile`."""
    torch.backends.cudnn.benchmark = True
    network = TorchXception(architecture, weights, is_training=False, on_gpu=True)
    return functools.partial(torch.compile(_logits, dynamic=False), network)


def _logits(network: TorchXception, pixels: torch.Tensor) -> torch.Tensor:
    return network(pixels.permute(0, 3, 1, 2).bfloat16()).permute(0, 2, 3, 1).float()


def _tensor(array: np.ndarray) -> torch.Tensor:
    if array.ndim == 1:
        return torch.tensor(array, dtype=torch.float32)
    kernel = torch.tensor((array[:, :, None] if array.ndim == 3 else array).transpose(3, 2, 0, 1), dtype=torch.float32)
    return kernel.contiguous(memory_format=torch.channels_last)


def torch_step(
    architecture: Architecture, weights: Weights, pixels: np.ndarray, labels: np.ndarray
) -> Callable[[], float]:
    """One AdamW step of eager PyTorch on the CPU. It returns the loss."""
    network = TorchXception(architecture, weights, is_training=True)
    optimizer = torch.optim.AdamW([tensor for tensor in network.tensors.values() if tensor.requires_grad], 1e-3)

    def step() -> float:
        loss = functional.cross_entropy(
            network(torch.tensor(pixels).permute(0, 3, 1, 2).float()), torch.tensor(labels).long()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
