"""Random weights that behave like trained ones: activations keep their scale, and cells differ."""

from pathlib import Path

import jax
import numpy as np
from flax import nnx

from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.features import FEATURE_COUNT
from gleason_jax.grading.svm import fit_svm
from gleason_jax.models.folder import save_model
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.networks.xception.module import Xception
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.requests import SlideRequest
from gleason_jax.slides.tissue import find_tissue


def random_model(architecture: Architecture, mpp: float, pixels: np.ndarray, members: int = 1) -> Model:
    """Batch norm takes its statistics from `pixels`, uint8 `[n, h, w, 3]`."""
    graph, _ = nnx.split(_network(architecture, 0))

    @jax.jit
    def calibrated(state: nnx.State, pixels: jax.Array) -> nnx.State:
        network = nnx.merge(graph, state, copy=True)
        network(pixels)
        return nnx.state(network)

    states = (calibrated(nnx.state(_network(architecture, seed)), pixels) for seed in range(members))
    weights = tuple(nnx.merge(graph, state).weights() for state in states)
    features = np.random.default_rng(0).random((500, FEATURE_COUNT))
    svm = fit_svm(features, (features[:, 0] * len(GRADES)).astype(int))
    return Model(ModelSettings(name="random", architecture=architecture, mpp=mpp, trained=False), weights, svm)


def save_random_model(folder: Path, architecture: Architecture, members: int, request: SlideRequest) -> None:
    """At 1 µm/px, calibrated on the slide. Call it in a process of its own, which it keeps off any accelerator."""
    # Calibration is small, and compiling it for an accelerator takes longer than running it here.
    jax.config.update("jax_platforms", "cpu")
    with open_slide(request.path, request.fallback_mpp, request.mpp) as slide:
        cells = find_tissue(slide).cells
        if not len(cells):
            raise UsageError(f"{request.path} has no tissue.")
        pixels = read_squares(slide, 1, np.random.default_rng(0).choice(cells, 4)[:, ::-1] * 128 - 192, 512)
    save_model(random_model(architecture, 1, pixels, members), folder)


def _network(architecture: Architecture, seed: int) -> Xception:
    network = Xception(architecture, seed)
    network.set_attributes(momentum=0.0)
    # With unit scales and no bias a deep random network is chaotic, and magnifies rounding far more
    # than a trained one.
    generator = np.random.default_rng(seed)
    weights = network.weights()
    for name, array in weights.items():
        if name.endswith("norm.bias"):
            weights[name] = generator.normal(0.8, 0.2, array.shape)
        elif name.endswith("norm.scale"):
            weights[name] = generator.uniform(0.7, 1.3, array.shape) * (0.3 if name.startswith("middle") else 1)
    network.load_weights(weights)
    return network
