"""A pretrained encoder in the form of a model, so that an engine can run it for its features."""

from pathlib import Path

import numpy as np

from gleason_jax.common.errors import UsageError
from gleason_jax.common.extras import needing_extra
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.vit.architecture import EncoderArchitecture, Readout

# Most pathology encoders learned from squares of this side at about 0.5 µm/px. A cell then has 0.57.
DEFAULT_CELL_PX = 224
_CELL_SIZES_PX = range(32, 257, 32)


def bare_encoder(source: str, cell_px: int | None = None) -> Model:
    """It sees each cell by itself. Its head is empty, so it counts as untrained and cannot grade."""
    with needing_extra("train", "An encoder"):
        from gleason_jax.networks.vit.pretrained import load_encoder

    encoder, cell_px = load_encoder(source), DEFAULT_CELL_PX if cell_px is None else cell_px
    config, name = encoder.config, Path(source).resolve().name if Path(source).exists() else source
    if cell_px not in (sizes := [size for size in _CELL_SIZES_PX if size % config.patch_px == 0]):
        raise UsageError(
            f"The encoder {name} has patches of {config.patch_px} px, so --cell-px must be "
            f"{' or '.join(map(str, sizes))}, and not {cell_px}."
        )
    readout = Readout(blocks=(config.depth,), statistics=("class", "mean"))
    architecture = EncoderArchitecture(encoder=config, cell_px=cell_px, view_px=cell_px, readout=readout)
    settings = ModelSettings(
        name=name,
        network="vit",
        architecture=architecture,
        mpp=architecture.mpp,
        context="window",
        trained=False,
        licence=encoder.licence or "not stated",
    )
    shapes = architecture.weight_shapes()
    head = {part: np.zeros(shapes[part], np.float32) for part in ("head.kernel", "head.bias")}
    return Model(settings, ({f"encoder.{part}": array for part, array in encoder.weights.items()} | head,))
