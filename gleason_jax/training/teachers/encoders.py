"""A recipe's encoder: loading it, what its licence asks, and whether a device can fine-tune it."""

import functools
import re
from pathlib import Path

import jax

from gleason_jax.common.errors import UsageError
from gleason_jax.networks.vit.architecture import EncoderArchitecture, Readout
from gleason_jax.networks.vit.config import ViTConfig
from gleason_jax.networks.vit.pretrained import Encoder, load_encoder
from gleason_jax.networks.weights import Weights
from gleason_jax.training.recipe import Teacher

# Float32 weights, gradients, Adam's two moments, and the copies that an update and a checkpoint make.
_BYTES_A_PARAMETER = 24
# A block keeps about this many activations as wide as the encoder for its backward pass, counted as float32.
_KEPT_A_BLOCK = 16

_loaded = functools.lru_cache(maxsize=1)(load_encoder)


def encoder_of(teacher: Teacher) -> Encoder:
    """The teacher's encoder, which is read once. `UsageError` says why it cannot serve."""
    encoder = _loaded(teacher.encoder)
    if teacher.view_px % encoder.config.patch_px:
        raise UsageError(
            f"The encoder {teacher.encoder} has patches of {encoder.config.patch_px} px, so the recipe's "
            f"teacher.view_px must be a multiple of that, and not {teacher.view_px}."
        )
    return encoder


def architecture_of(teacher: Teacher, is_frozen: bool) -> EncoderArchitecture:
    """The teacher as a classifier. A frozen one ends with the last block that its head reads."""
    config = encoder_of(teacher).config
    readout = Readout(blocks=(config.depth,), statistics=("mean",))
    if is_frozen:
        blocks = sorted({max(1, round(share * config.depth)) for share in teacher.head.depths})
        readout = Readout(blocks=tuple(blocks), statistics=teacher.head.statistics)
    config = config.model_copy(update={"depth": readout.blocks[-1]})
    return EncoderArchitecture(encoder=config, cell_px=teacher.cell_px, view_px=teacher.view_px, readout=readout)


def pretrained_weights(teacher: Teacher, architecture: EncoderArchitecture) -> Weights:
    """The encoder's weights, without the blocks that `architecture` leaves out."""
    weights, depth = encoder_of(teacher).weights, architecture.encoder.depth
    return {name: array[:depth] if name.startswith("blocks.") else array for name, array in weights.items()}


def public_name(teacher: Teacher) -> str:
    """The hub name, or the folder's own name."""
    return Path(teacher.encoder).resolve().name if Path(teacher.encoder).exists() else teacher.encoder


def licence_warning(name: str, licence: str | None) -> str | None:
    """What a user must know before training from an encoder with this licence. `None` for a permissive one."""
    if not licence:
        return f"The encoder {name} states no licence. Find out its terms before you use or share a model it taught."
    words = re.sub(r"[^a-z0-9]+", " ", licence.lower())
    if re.search(r"\bnd\b|\bno ?deriv", words):
        return (
            f"The licence of the encoder {name}, {licence}, forbids sharing derivatives. A model that it teaches may "
            "be one. Read its terms before you go on, and do not share the model without its owner's consent."
        )
    if re.search(r"\bnc\b|\bnon ?commercial", words):
        return f"The licence of the encoder {name}, {licence}, forbids commercial use. It passes to the new model."
    if not re.fullmatch(r"apache 2 0|mit|bsd( \d clause)?|cc0 1 0|cc by \d 0", words):
        return f"The encoder {name} has the licence {licence}. Read its terms: they pass to the new model."
    return None


def recomputes(config: ViTConfig) -> bool:
    """Whether fine-tuning runs each block again in the backward pass, as all but small encoders must."""
    return config.width > 384


def can_fine_tune(teacher: Teacher, device: jax.Device) -> bool:
    """Whether the device is an accelerator with memory for the teacher's stage."""
    if device.platform == "cpu":
        return False
    encoder, stage = encoder_of(teacher), teacher.stage
    config = encoder.config
    views = stage.batch * stage.sampling.sheet_cells**2 / jax.device_count()
    tokens = (teacher.view_px // config.patch_px) ** 2 + 1 + config.registers
    kept = config.depth + 2 * _KEPT_A_BLOCK if recomputes(config) else config.depth * _KEPT_A_BLOCK
    needed = _BYTES_A_PARAMETER * sum(array.size for array in encoder.weights.values())
    return needed + 4 * views * tokens * config.width * kept < (device.memory_stats() or {}).get("bytes_limit", 0)
