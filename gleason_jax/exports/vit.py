"""A vision transformer's operations as ONNX nodes. Tokens are `[n, tokens, width]`."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from gleason_jax.exports.graph import Tensor, by_channel, joined
from gleason_jax.networks.vit.architecture import EncoderArchitecture
from gleason_jax.networks.vit.config import ViTConfig, block_shapes
from gleason_jax.networks.vit.positions import resampled
from gleason_jax.networks.weights import Weights


def encoder_logits(architecture: EncoderArchitecture, weights: Weights, views: Tensor) -> Tensor:
    """`[n, classes, 1, 1]`: the head's answer for each view."""
    config, arrays = architecture.encoder, architecture.encoder_weights(weights)
    whole, statistics = _Operations(config, arrays), {}
    x = whole.embedded(views, architecture.view_px // config.patch_px)
    for number in range(1, config.depth + 1):
        block = _Operations(config, {name: arrays[f"blocks.{name}"][number - 1] for name in block_shapes(config)})
        x += block.attended(block.normalized(x, "attention_norm"))
        x += block.mlp(block.normalized(x, "mlp_norm"))
        if number in architecture.readout.blocks:
            tokens = whole.normalized(x, "norm")
            statistics[number] = [whole.statistic(tokens, name) for name in architecture.readout.statistics]
    features = joined([one for number in architecture.readout.blocks for one in statistics[number]], 2)
    return _Operations(config, weights).linear(features, "head").reshape(0, -1, 1, 1)


@dataclass
class _Operations:
    config: ViTConfig
    arrays: Weights

    def embedded(self, pixels: Tensor, side: int) -> Tensor:
        """The tokens of `side` × `side` patches, after the class token and the registers."""
        config, prefix = self.config, self.arrays["embedding.prefix"]
        x = (pixels / 255 - by_channel(config.mean)) / by_channel(config.std)
        kernel = self.arrays["embedding.kernel"].transpose(3, 2, 0, 1)
        x = x.then("Conv", kernel, self.arrays["embedding.bias"], strides=[config.patch_px] * 2)
        learned = jnp.asarray(self.arrays["embedding.positions"], jnp.float32)
        positions = resampled(learned, side, side, config.antialias)
        patches = x.reshape(0, 0, -1).transpose(0, 2, 1).then("Pad", [0, len(prefix), 0, 0, 0, 0])
        return patches + np.vstack([prefix, np.reshape(positions, (-1, config.width))])

    def attended(self, x: Tensor) -> Tensor:
        heads, qkv = self.config.heads, self.linear(x, "qkv")
        by_head = qkv.reshape(0, 0, 3 * heads, -1).transpose(0, 2, 1, 3)
        query, key, value = (by_head.part(start, start + heads, 1) for start in range(0, 3 * heads, heads))
        scores = query * (heads / self.config.width) ** 0.5 @ key.transpose(0, 1, 3, 2)
        mixed = scores.then("Softmax", axis=3) @ value
        return self.linear(mixed.transpose(0, 2, 1, 3).reshape(0, 0, -1), "attention_out")

    def mlp(self, x: Tensor) -> Tensor:
        x, width = self.linear(x, "mlp_in"), self.config.mlp_width
        if self.config.gated:
            gate = x.part(0, width, 2)
            return self.linear(gate * gate.then("Sigmoid") * x.part(width, None, 2), "mlp_out")
        return self.linear(x * ((x / 2**0.5).then("Erf") + 1) * 0.5, "mlp_out")

    def linear(self, x: Tensor, name: str) -> Tensor:
        """With layer scale folded in, if the layer has it."""
        scale = np.float32(self.arrays.get(f"{name}.scale", 1))
        return x @ (self.arrays[f"{name}.kernel"] * scale) + self.arrays[f"{name}.bias"] * scale

    def normalized(self, x: Tensor, name: str) -> Tensor:
        scale, bias = self.arrays[f"{name}.scale"], self.arrays[f"{name}.bias"]
        return x.then("LayerNormalization", scale, bias, epsilon=self.config.norm_epsilon)

    def statistic(self, tokens: Tensor, name: str) -> Tensor:
        if name == "class":
            return tokens.part(0, 1, 1)
        patches = tokens.part(1 + self.config.registers, None, 1)
        if name == "mean":
            return patches.mean(1)
        deviations = patches - patches.mean(1)
        return ((deviations * deviations).mean(1) + 1e-6).then("Sqrt")
