"""The vision transformer as a Flax module."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from gleason_jax.networks.vit.architecture import Readout
from gleason_jax.networks.vit.config import ViTConfig, weight_shapes
from gleason_jax.networks.vit.positions import resampled
from gleason_jax.networks.weights import Weights

Layer = dict[str, jax.Array]


class Features(NamedTuple):
    """Float32 tokens after the last norm: `[n, width]` and `[n, rows, columns, width]`. Registers are left out."""

    class_token: jax.Array
    patch_tokens: jax.Array

    @property
    def mean_patch_token(self) -> jax.Array:
        return self.patch_tokens.mean((1, 2))


class VisionTransformer(nnx.Module):
    """`weights` has the names and shapes of `weight_shapes(config)`.

    Products and attention run in `dtype`. Parameters, norms and the residual sum are always float32.
    `drop_path` is the chance that training skips a branch of the last block; it rises from 0 at the first.
    `recompute` keeps only each block's input for the backward pass, which saves memory for a second forward pass.
    `attention="cudnn"` is flash attention, which needs bfloat16 and an NVIDIA GPU from Ampere on.
    """

    def __init__(
        self,
        config: ViTConfig,
        weights: Weights,
        dtype: DTypeLike = jnp.float32,
        *,
        drop_path: float = 0.0,
        recompute: bool = False,
        attention: Literal["xla", "cudnn"] = "xla",
    ) -> None:
        if misfits := weight_shapes(config).items() ^ {name: array.shape for name, array in weights.items()}.items():
            raise ValueError(f"The weights do not fit the config at {min(misfits)[0]}.")
        if not 0 <= drop_path < 1:
            raise ValueError(f"drop_path is {drop_path}, but must be at least 0 and below 1.")
        self.config, self.dtype = config, jnp.dtype(dtype)
        self.drop_path, self.recompute, self.attention = drop_path, recompute, attention
        parts = unflatten_dict({name: nnx.Param(jnp.asarray(weights[name], jnp.float32)) for name in weights}, sep=".")
        self.embedding, self.blocks, self.norm = (nnx.data(parts[name]) for name in ("embedding", "blocks", "norm"))

    def __call__(self, pixels: jax.Array, key: jax.Array | None = None) -> Features:
        """The features of RGB `[n, h, w, 3]` in 0..255, where `h` and `w` are multiples of the patch size.

        Paths are dropped only when a random `key` is given.
        """
        config, side = self.config, self.config.patch_px
        x = self._normalized(self._through_blocks(pixels, key, lambda _: None)[0], self._arrays()["norm"])
        patches = x[:, 1 + config.registers :]
        return Features(x[:, 0], patches.reshape(len(x), pixels.shape[1] // side, -1, config.width))

    def pooled(self, pixels: jax.Array, readout: Readout, key: jax.Array | None = None) -> jax.Array:
        """Float32 `[n, blocks × statistics × width]`. Each block's tokens go through the last norm first."""
        norm = self._arrays()["norm"]

        def statistics(x: jax.Array) -> jax.Array:
            x = self._normalized(x, norm)
            patches = x[:, 1 + self.config.registers :]
            # The root has no gradient at 0, which a view of bare glass can come close to.
            found = {"class": x[:, 0], "mean": patches.mean(1), "spread": jnp.sqrt(patches.var(1) + 1e-6)}
            return jnp.concatenate([found[name] for name in readout.statistics], axis=1)

        if readout.blocks == (self.config.depth,):
            return statistics(self._through_blocks(pixels, key, lambda _: None)[0])
        by_block = self._through_blocks(pixels, key, statistics)[1]
        return jnp.concatenate([by_block[block - 1] for block in readout.blocks], axis=1)

    def weights(self) -> dict[str, np.ndarray]:
        """The parameters by name, as the constructor takes them."""
        return {name: np.asarray(array) for name, array in flatten_dict(self._arrays(), sep=".").items()}

    def _arrays(self) -> dict[str, Any]:
        return nnx.to_pure_dict(nnx.state(self, nnx.Param))

    def _through_blocks(
        self, pixels: jax.Array, key: jax.Array | None, tap: Callable[[jax.Array], Any]
    ) -> tuple[jax.Array, Any]:
        """The tokens after the last block, and what `tap` makes of those after each block, stacked."""
        arrays = self._arrays()
        # A GPU would otherwise round float32 operands to ten bits.
        with jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else "default"):
            patches = self._embedded(pixels, arrays["embedding"])
            count, prefix = len(patches), arrays["embedding"]["prefix"]
            x = jnp.concatenate([jnp.tile(prefix, (count, 1, 1)), jax.lax.collapse(patches, 1, 3)], axis=1)

            def step(x: jax.Array, block: tuple[dict[str, Layer], jax.Array]) -> tuple[jax.Array, Any]:
                layers, kept = block
                x += kept[0] * self._attended(self._normalized(x, layers["attention_norm"]), layers)
                x += kept[1] * self._mlp(self._normalized(x, layers["mlp_norm"]), layers)
                return x, tap(x)

            body = jax.checkpoint(step, prevent_cse=False) if self.recompute else step
            return jax.lax.scan(body, x, (arrays["blocks"], self._kept_paths(count, key)))

    def _embedded(self, pixels: jax.Array, embedding: Layer) -> jax.Array:
        config, side = self.config, self.config.patch_px
        count, height, width, _ = pixels.shape
        if height % side or width % side:
            raise ValueError(f"An image of {width} × {height} px is not made of whole patches of {side} px.")
        rows, columns = height // side, width // side
        x = (pixels.astype(jnp.float32) / 255 - jnp.array(config.mean)) / jnp.array(config.std)
        x = x.reshape(count, rows, side, columns, side, 3).swapaxes(2, 3)
        layer = {"kernel": jax.lax.collapse(embedding["kernel"], 0, 3), "bias": embedding["bias"]}
        positions = resampled(embedding["positions"], rows, columns, config.antialias)
        return self._linear(jax.lax.collapse(x, 3), layer) + positions

    def _kept_paths(self, count: int, key: jax.Array | None) -> jax.Array:
        """`[depth, 2, n, 1, 1]` factors of each block's two branches, which average 1."""
        shape = (self.config.depth, 2, count, 1, 1)
        if key is None:
            return jnp.ones(shape)
        chance = 1 - jnp.linspace(0, self.drop_path, self.config.depth).reshape(-1, 1, 1, 1, 1)
        return jax.random.bernoulli(key, chance, shape) / chance

    def _attended(self, x: jax.Array, layers: dict[str, Layer]) -> jax.Array:
        heads = self.config.heads
        qkv = self._linear(x, layers["qkv"]).reshape(*x.shape[:2], 3, heads, self.config.width // heads)
        query, key, value = jnp.unstack(qkv, axis=2)
        mixed = jax.nn.dot_product_attention(query, key, value, implementation=self.attention)
        return self._linear(mixed.reshape(x.shape), layers["attention_out"])

    def _mlp(self, x: jax.Array, layers: dict[str, Layer]) -> jax.Array:
        x = self._linear(x, layers["mlp_in"])
        if self.config.gated:
            gate, value = jnp.split(x, 2, axis=-1)
            return self._linear(jax.nn.silu(gate) * value, layers["mlp_out"])
        return self._linear(jax.nn.gelu(x, approximate=False), layers["mlp_out"])

    def _linear(self, x: jax.Array, layer: Layer) -> jax.Array:
        """With layer scale, if the layer has it."""
        y = x.astype(self.dtype) @ layer["kernel"].astype(self.dtype) + layer["bias"].astype(self.dtype)
        return y * layer["scale"] if "scale" in layer else y

    def _normalized(self, x: jax.Array, norm: Layer) -> jax.Array:
        x = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=self.config.norm_epsilon)
        return x * norm["scale"] + norm["bias"]


def scaled_by_depth(updates: Any, decay: float, depth: int) -> Any:
    """Layer-wise rate decay: the optimizer's `updates`, times `decay` for each layer below the top.

    `updates` is the state of a `VisionTransformer` of `depth` blocks, or of a module that holds one. With a decay
    of 0.8, the last norm and any head keep 1, the last block gets 0.8, the one before 0.64, and the embedding least.
    """

    def scaled(path: jax.tree_util.KeyPath, update: jax.Array) -> jax.Array:
        names = jax.tree_util.keystr(path, simple=True, separator=".").split(".")
        if "blocks" in names:
            return update * decay ** jnp.arange(depth, 0, -1).reshape(-1, *[1] * (update.ndim - 1))
        return update * decay ** (depth + 1) if "embedding" in names else update

    return jax.tree.map_with_path(scaled, updates)
