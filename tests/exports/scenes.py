"""A drawn slide, and the plain Flax modules' answers for its cells."""

import jax
import numpy as np
from flax import nnx

from gleason_jax.networks.vit.classifiers import EncoderClassifier
from gleason_jax.networks.xception.forward import forward
from gleason_jax.networks.xception.module import WholeImageOperations, Xception
from gleason_jax.slides.cells import read_cells
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.tissue import find_tissue
from tests import drawing

# Tissue at the edge of the image, beside glass, and in a piece of its own.
MASK = np.array([[1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 0, 1], [0, 1, 1, 1, 0, 1], [0, 0, 0, 0, 0, 1]], bool)


def scene(glass=(238, 240, 244), seed=0):
    """At 2 µm/px."""
    pixels = np.full((4 * 64, 6 * 64, 3), 255, np.uint8)
    for row, column in np.argwhere(MASK):
        cell = drawing.texture(64, 64, (seed, row, column), 4 + (row + 2 * column) % 5)
        pixels[64 * row : 64 * row + 64, 64 * column : 64 * column + 64] = cell
    return (pixels * (np.array(glass) / 255)).round().astype(np.uint8)


def as_graded(path, settings):
    """The slide's pixels as `grade` gives them to a network."""
    with open_slide(path) as slide:
        tissue = find_tissue(slide)
        cells = read_cells(slide, np.argwhere(MASK | True), settings.mpp, tissue.stain_table(settings.stain_target))
    assert np.array_equal(tissue.mask, MASK)
    side = settings.cell_px
    return cells.reshape(*MASK.shape, side, side, 3).swapaxes(1, 2).reshape(len(MASK) * side, -1, 3)


def windows(pixels, side):
    """The square about each tissue cell."""
    padded = np.pad(pixels, [((side - 64) // 2,) * 2] * 2 + [(0, 0)], constant_values=255)
    return np.stack([padded[y : y + side, x : x + side] for y, x in 64 * np.argwhere(MASK)])


@nnx.jit
def _features_and_logits(network, pixels, tissue):
    operations = WholeImageOperations(network.layers, tissue)
    *body, closing = network.architecture.modules
    x = forward(operations, body, operations.input(pixels, network.dtype))
    for layer in closing.layers[:-1]:
        x = operations.layer(x, layer)
    return x, network(pixels, tissue)


def by_flax(model, pixels):
    """For the tissue cells: the features `[cells, members × channels]`, and the members' mean logits."""
    settings, features, logits = model.settings, [], []
    for weights in model.members:
        if settings.network == "vit":
            network = EncoderClassifier.of_member(settings.architecture, weights, np.float32)
            readout, views = settings.architecture.readout, windows(pixels, settings.architecture.view_px)
            found = jax.jit(lambda x, n=network, r=readout: (n.encoder.pooled(x, r), n.of_views(x)))(views)
        else:
            (network := Xception(settings.architecture)).load_weights(weights)
            network.eval()
            if settings.context == "window":
                found = [x[:, 3:5, 3:5].mean((1, 2)) for x in _features_and_logits(network, windows(pixels, 256), None)]
            else:
                maps = map(np.asarray, _features_and_logits(network, pixels[None], MASK[None]))
                found = [x.reshape(4, 2, 6, 2, -1).mean((1, 3))[MASK] for x in maps]
        features.append(found[0])
        logits.append(found[1])
    return np.hstack(features), np.mean(logits, 0)
