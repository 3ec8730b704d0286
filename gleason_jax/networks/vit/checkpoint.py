"""The files of a checkpoint, in a folder or on the Hugging Face Hub. Only JSON, text and safetensors are opened."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes
import numpy as np
from huggingface_hub import errors
from pydantic import BaseModel
from safetensors import safe_open

from gleason_jax.networks.vit.config import Shapes
from gleason_jax.networks.vit.layout import CheckpointError

FLOATS = (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)
NO_SAFETENSORS = (
    "no model.safetensors was found. A pytorch_model.bin is a pickle, which can run code, so it is not opened. "
    "If the model has only that, download its files to a folder, and run this there with PyTorch and safetensors:\n"
    '  python -c "import torch, safetensors.torch as s; s.save_file({k: v.contiguous().clone() for k, v in '
    "torch.load('pytorch_model.bin', 'cpu', weights_only=True).items()}, 'model.safetensors')\"\n"
    "Then give that folder as the encoder"
)


class _Index(BaseModel):
    weight_map: dict[str, str]


class Checkpoint:
    """`source` is a folder or a hub name. A hub's files are fetched as they are needed, into its usual cache."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.on_hub = not os.path.exists(source)
        if not self.on_hub and not os.path.isdir(source):
            raise CheckpointError("it is a file. Give the folder that holds config.json and model.safetensors")

    def file(self, name: str) -> Path | None:
        """The path of one of the checkpoint's files, or None if it cannot be had."""
        if not self.on_hub:
            return path if (path := Path(self.source, name)).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.source, name))
        except errors.GatedRepoError as error:
            raise CheckpointError(
                f"it is gated. Accept its terms at https://huggingface.co/{self.source}, "
                "then sign in with `hf auth login` or set HF_TOKEN"
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise CheckpointError(
                "there is no such folder, and no such model on the Hugging Face Hub. A private one needs HF_TOKEN"
            ) from error
        except errors.EntryNotFoundError:
            # Offline, a file that the model lacks cannot be told from one that was never fetched.
            return None
        except errors.HTTPError as error:
            raise CheckpointError(f"its {name} could not be fetched from the Hugging Face Hub: {error}") from error

    def settings(self, name: str) -> dict[str, Any] | None:
        """The object in a JSON file, or None if there is no such file."""
        if not (path := self.file(name)):
            return None
        try:
            found = json.loads(path.read_bytes())
        except ValueError as error:
            raise CheckpointError(f"its {name} is not valid JSON: {error}") from error
        if not isinstance(found, dict):
            raise CheckpointError(f"its {name} is not a JSON object")
        return found

    def licence(self) -> str | None:
        """The licence that heads the model card, such as `apache-2.0`, with its name and link if it is its own."""
        if not (path := self.file("README.md")):
            return None
        text = path.read_text("utf-8-sig", errors="replace")
        card = huggingface_hub.RepoCard(text, ignore_metadata_errors=True).data
        name = card.get("license_name") or card.get("license")
        if isinstance(name, list):
            name = " AND ".join(map(str, name))
        if not name:
            return None
        return f"{name} ({link})" if (link := card.get("license_link")) else str(name)

    def shapes(self) -> Shapes:
        return {name: tuple(shard.get_slice(name).get_shape()) for name, shard in self._shards.items()}

    def tensor(self, name: str) -> np.ndarray:
        """One tensor, as float32."""
        array = self._shards[name].get_tensor(name)
        if array.dtype not in FLOATS or not np.isfinite(array).all():
            raise CheckpointError(f"{name} holds values that are not finite floating-point numbers")
        return array.astype(np.float32, copy=False)

    @functools.cached_property
    def _shards(self) -> dict[str, Any]:
        """For each tensor, the open file that holds it."""
        shards: dict[str, Any] = {}
        for path in self._tensor_files():
            shard = safe_open(path, "numpy")
            if twice := shards.keys() & shard.keys():
                raise CheckpointError(f"{min(twice)} is in two of its files")
            shards |= dict.fromkeys(shard.keys(), shard)
        return shards

    def _tensor_files(self) -> list[Path]:
        if whole := self.file("model.safetensors"):
            return [whole]
        if (index := self.settings("model.safetensors.index.json")) is None:
            raise CheckpointError(NO_SAFETENSORS)
        paths = []
        for name in sorted(set(_Index.model_validate(index).weight_map.values())):
            if Path(name).name != name or not (path := self.file(name)):
                raise CheckpointError(f"its index lists {name}, which is not among its files")
            paths.append(path)
        return paths
