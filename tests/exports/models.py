"""Small models of every kind, whose answers differ from cell to cell."""

import functools

import numpy as np

from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.vit.architecture import EncoderArchitecture, Readout
from gleason_jax.networks.vit.config import ViTConfig
from gleason_jax.networks.xception.architecture import SKIP, Architecture
from gleason_jax.networks.xception.weights import weight_shapes

SEARCHED = Architecture((5, 3, 7, SKIP, 5, *[SKIP] * 6, 7, 3), 0.02)


def drawn(shapes, seed):
    """Without a batch norm's statistics to compute, these need no compilation."""
    generator, weights = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        if name.endswith(("kernel", "depthwise")):
            inputs = shape[-2] if "blocks." in name else np.prod(shape[:2] if name.endswith("wise") else shape[:-1])
            weights[name] = generator.normal(0, 1.2 * inputs**-0.5, shape)
        else:
            weights[name] = generator.normal(float(name.endswith((".scale", ".var"))), 0.1, shape)
    return {name: array.astype(np.float32) for name, array in weights.items()}


@functools.cache
def xceptions():
    settings = ModelSettings(name="pair", architecture=SEARCHED, mpp=2, trained=True, licence="MIT", notice="Drawn.")
    return Model(settings, tuple(drawn(weight_shapes(SEARCHED), seed) for seed in (1, 2)))


@functools.cache
def teacher(gated=False):
    sizes = {"width": 12, "depth": 2, "heads": 3, "mlp_width": 20, "patch_px": 16, "grid": (4, 4)}
    kind = {"registers": 2 * gated, "layer_scale": gated, "gated": gated, "antialias": gated}
    architecture = EncoderArchitecture(
        encoder=ViTConfig(**sizes, **kind, mean=(0.7, 0.5, 0.6), std=(0.2, 0.3, 0.25)),
        cell_px=64,
        view_px=80,
        readout=Readout(blocks=(1, 2), statistics=("class", "mean", "spread")),
    )
    settings = ModelSettings(name="teacher", network="vit", architecture=architecture, mpp=2, trained=True)
    return Model(settings, (drawn(architecture.weight_shapes(), 3),))
