"""Checkpoints and pixels that are the same with every NumPy, so that only the libraries' outputs have to be stored."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.against_torchvision.seeded import weights

RECORD = Path(__file__).with_name("expected.npz")
# Tiny networks built like the models that they are named after.
TINY = ("timm_plain", "uni", "uni2", "virchow", "virchow2", "h_optimus")
TINY += ("vit_classifier", "phikon", "phikon_v2", "midnight", "dinov2_registers")
# Rows and columns of patches. The tiny networks learned 5 × 5; the second grid shrinks one side and grows the other.
TINY_GRIDS = ((5, 5), (3, 8))
FULL_SIZE = ("uni", "uni2", "virchow", "virchow2", "h_optimus", "phikon", "phikon_v2", "midnight")
REAL = ("facebook/dinov2-small", "facebook/dinov2-base", "google/vit-base-patch16-224")
REAL_SIDES_PX = (224, 112)


def pixels(height, width):
    """Two images of colored squares with noise."""
    generator = np.random.RandomState(0)
    squares = generator.randint(0, 200, (2, height, width, 3)).repeat(9, 1).repeat(9, 2)[:, :height, :width]
    return (squares + generator.randint(0, 56, squares.shape)).astype(np.uint8)


def tensors(shapes):
    """Tokens and positions are as large as the patches' embeddings, so that a mistake in them shows."""
    return {name: array * (10 if array.ndim == 3 else 1) for name, array in weights(shapes).items()}


def write_checkpoint(folder, files, arrays):
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    safetensors.numpy.save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    return folder


def recorded(name):
    with np.load(RECORD) as arrays:
        found = arrays[name]
    return json.loads(found.item()) if found.dtype.kind == "S" else found


def tiny_case(name):
    """The JSON files and the tensors of a tiny checkpoint."""
    record = recorded(f"tiny {name}")
    return record["files"], tensors(record["shapes"])
