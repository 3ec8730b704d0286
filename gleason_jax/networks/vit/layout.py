"""Where a PyTorch checkpoint keeps each of our arrays, and the conversion from its tensors."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gleason_jax.networks.vit.config import Shapes, ViTConfig, block_shapes, weight_shapes


class CheckpointError(ValueError):
    """Why a checkpoint cannot be loaded, as a clause such as "it has no config.json"."""


@dataclass(frozen=True)
class Layout:
    config: ViTConfig
    # The names of the checkpoint's tensors or layers.
    patches: str
    class_token: str
    registers: str
    positions: str
    norm: str
    # For each layer of a block, the layers that are joined to make it. `{}` stands for the block's number.
    layers: Mapping[str, tuple[str, ...]]
    # The layer scale that follows `attention_out` and `mlp_out`.
    scales: Mapping[str, str]
    # How many of the class token and the registers have a position.
    prefix_positions: int
    # A pattern for the tensors that have no part in the features, such as a classifier's.
    spare: str

    def check(self, found: Shapes) -> None:
        """Raises `CheckpointError` unless the checkpoint has just the tensors that the config calls for."""
        expected = self._tensor_shapes()
        if missing := expected.keys() - found.keys():
            raise CheckpointError(f"it lacks tensors that its config calls for: {_some(missing)}")
        if unknown := {name for name in found.keys() - expected.keys() if not re.fullmatch(self.spare, name)}:
            raise CheckpointError(f"it has tensors that this network has no place for: {_some(unknown)}")
        for name, shape in expected.items():
            if found[name] != shape:
                raise CheckpointError(f"{name} has the shape {found[name]}, where its config calls for {shape}")

    def converted(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        """Our weights, from a function that reads the checkpoint's tensor of a given name."""
        config = self.config
        tokens = [self.class_token, self.registers] if config.registers else [self.class_token]
        prefix = np.concatenate([read(name)[0] for name in tokens])
        of_prefix, of_patches = np.split(read(self.positions)[0], [self.prefix_positions])
        prefix[: self.prefix_positions] += of_prefix
        weights = {
            "embedding.kernel": np.ascontiguousarray(read(f"{self.patches}.weight").transpose(2, 3, 1, 0)),
            "embedding.bias": read(f"{self.patches}.bias"),
            "embedding.prefix": prefix,
            "embedding.positions": of_patches.reshape(weight_shapes(config)["embedding.positions"]),
            "norm.scale": read(f"{self.norm}.weight"),
            "norm.bias": read(f"{self.norm}.bias"),
        }
        for name, shape in block_shapes(config).items():
            weights[f"blocks.{name}"] = stacked = np.empty((config.depth, *shape), np.float32)
            for block in range(config.depth):
                stacked[block] = np.concatenate([read(source) for source in self._sources(name, block)]).T
        return weights

    def _sources(self, name: str, block: int) -> list[str]:
        layer, array = name.split(".")
        if array == "scale" and layer in self.scales:
            return [self.scales[layer].format(block)]
        return [f"{source.format(block)}.{'bias' if array == 'bias' else 'weight'}" for source in self.layers[layer]]

    def _tensor_shapes(self) -> Shapes:
        config, width = self.config, self.config.width
        shapes: Shapes = {
            f"{self.patches}.weight": (width, 3, config.patch_px, config.patch_px),
            **dict.fromkeys([f"{self.patches}.bias", f"{self.norm}.weight", f"{self.norm}.bias"], (width,)),
            self.class_token: (1, 1, width),
            self.positions: (1, self.prefix_positions + math.prod(config.grid), width),
        }
        if config.registers:
            shapes[self.registers] = (1, config.registers, width)
        for name, (*inputs, outputs) in block_shapes(config).items():
            for block in range(config.depth):
                sources = self._sources(name, block)
                shapes |= dict.fromkeys(sources, (outputs // len(sources), *inputs))
        return shapes


def require(settings: Mapping[str, object], supported: Mapping[str, object]) -> None:
    """Raises `CheckpointError` if a setting is given, and is not the one value that the network implements."""
    for name, value in supported.items():
        if settings.get(name, value) != value:
            raise CheckpointError(f"it sets {name} to {settings[name]!r}, and only {value!r} is supported")


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
