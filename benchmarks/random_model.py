"""Random weights that behave like trained ones: activations keep their scale, and cells differ."""

import jax
import numpy as np
from flax import nnx

from gleason_jax.grading.features import FEATURE_COUNT
from gleason_jax.grading.svm import fit_svm
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.architecture import Architecture
from gleason_jax.networks.xception import Xception
from gleason_jax.vocabulary import GRADES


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
