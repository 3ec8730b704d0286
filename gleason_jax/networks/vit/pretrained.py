"""Loads a pretrained encoder from a timm or transformers checkpoint."""

import functools
import hashlib
import os
from dataclasses import dataclass, field

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError
from yaml import YAMLError

from gleason_jax.common.errors import UsageError, describe_validation
from gleason_jax.networks.vit.checkpoint import Checkpoint
from gleason_jax.networks.vit.config import ViTConfig
from gleason_jax.networks.vit.from_timm import timm_input, timm_layout
from gleason_jax.networks.vit.from_transformers import transformers_layout
from gleason_jax.networks.vit.layout import CheckpointError, Layout

# These models state their normalization in the text of their card.
CARD_PREPROCESSORS = {"kaiko-ai/midnight": {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}}


@dataclass(frozen=True)
class Encoder:
    """`VisionTransformer(encoder.config, encoder.weights)` is the network."""

    config: ViTConfig
    weights: dict[str, np.ndarray] = field(repr=False)
    # None if the checkpoint states none, which does not mean that it is free to use.
    licence: str | None

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the config and the weights."""
        digest = hashlib.sha256(self.config.model_dump_json().encode())
        for _, array in sorted(self.weights.items()):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def load_encoder(source: str | os.PathLike[str]) -> Encoder:
    """The encoder in a folder, or the one on the Hugging Face Hub with a name such as `facebook/dinov2-small`.

    No code from the checkpoint is run. `UsageError` says why one cannot be fetched, or cannot be reproduced exactly.
    """
    name = os.fspath(source).removeprefix("hf-hub:").removeprefix("hf_hub:")
    try:
        checkpoint = Checkpoint(name)
        layout, stated_licence = _layout_and_licence(checkpoint)
        layout.check(checkpoint.shapes())
        return Encoder(layout.config, layout.converted(checkpoint.tensor), checkpoint.licence() or stated_licence)
    except ValidationError as error:
        reason = f"its settings are wrong: {describe_validation(error)}"
    except SafetensorError as error:
        reason = f"its weights are damaged or were not fully downloaded: {error}"
    except YAMLError as error:
        reason = f"the head of its README.md, which names the licence, is not valid YAML: {error}"
    except (OSError, ValueError) as error:
        reason = str(error)
    raise UsageError(f"The encoder {name} cannot be loaded: {reason.rstrip('.')}.")


def _layout_and_licence(checkpoint: Checkpoint) -> tuple[Layout, str | None]:
    """The licence is the one in `config.json`, where timm keeps a copy."""
    if (settings := checkpoint.settings("config.json")) is None:
        raise CheckpointError(
            "there is no such folder, and its config.json could not be fetched from the Hugging Face Hub. Check the "
            "name and the connection, or download the model elsewhere and give its folder"
            if checkpoint.on_hub
            else "it has no config.json"
        )
    if "architecture" in settings:
        return timm_layout(settings, checkpoint.shapes()), timm_input(settings).license
    if "model_type" not in settings:
        raise CheckpointError("its config.json has neither timm's architecture nor transformers' model_type")
    preprocessor = CARD_PREPROCESSORS.get(checkpoint.source.lower()) or checkpoint.settings("preprocessor_config.json")
    return transformers_layout(settings, preprocessor, checkpoint.shapes()), None
