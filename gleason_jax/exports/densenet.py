"""DenseNet's operations as ONNX nodes, with batch norm folded."""

from dataclasses import dataclass

import numpy as np

from gleason_jax.exports.graph import Tensor, by_channel, joined
from gleason_jax.inference.folded_densenet import fold_densenet
from gleason_jax.networks.densenet.structure import dense_features
from gleason_jax.networks.imagenet import MEAN, STD
from gleason_jax.networks.weights import Weights


def densenet_logits(weights: Weights, pixels: Tensor) -> Tensor:
    """The first class's logits `[n, 1, h / 32, w / 32]`."""
    folded = fold_densenet(weights)
    features = dense_features(_Operations(folded), folded, (pixels - by_channel(MEAN)) / by_channel(STD))
    kernel, bias = folded["head"]
    return features.then("Conv", by_channel(kernel), bias)


@dataclass
class _Operations:
    folded: dict[str, tuple[np.ndarray, np.ndarray]]

    def convolve(self, x: Tensor, name: str, stride: int = 1, then_norm: str | None = None) -> Tensor:
        kernel, bias = self.folded[name]
        x = x.then("Conv", kernel.transpose(3, 2, 0, 1), bias, strides=[stride] * 2, pads=[len(kernel) // 2] * 4)
        return x.then("Relu") if then_norm else x

    def norm_relu(self, x: Tensor, name: str) -> Tensor:
        # One pass, where a product and a sum would be two.
        gain, bias = self.folded[name]
        return x.then("BatchNormalization", gain, bias, 0 * gain, np.ones_like(gain), epsilon=0.0).then("Relu")

    def join(self, x: Tensor, y: Tensor) -> Tensor:
        return joined([x, y], 1)

    def max_pool(self, x: Tensor) -> Tensor:
        return x.then("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def mean_pool(self, x: Tensor) -> Tensor:
        return x.block_mean(2)
