"""A model on disk: JSON and safetensors, so that loading one runs no code from it."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from gleason_jax.errors import UsageError, describe_validation
from gleason_jax.files import replacing, write_json
from gleason_jax.grading.svm import Svm
from gleason_jax.models.model import FORMAT_VERSION, Model, ModelSettings
from gleason_jax.networks.weights import Weights

STARTER = Path(__file__).with_name("starter")
SETTINGS_FILE = "model.json"
_SVM_FILE = "svm.safetensors"


def load_model(folder: str | Path = STARTER) -> Model:
    folder = Path(folder)
    if not (folder / SETTINGS_FILE).is_file():
        raise UsageError(f"{folder} is not a model folder: it has no {SETTINGS_FILE}.")
    try:
        fields = json.loads((folder / SETTINGS_FILE).read_bytes())
        if fields["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format is version {fields['format_version']}; upgrade gleason-jax to read it")
        # The JSON names what belongs to the model, so that a lost file cannot go unnoticed.
        member_count, has_svm = fields.pop("members"), fields.pop("svm")
        return Model(
            ModelSettings.model_validate(fields),
            tuple(safetensors.numpy.load_file(_member_path(folder, index)) for index in range(member_count)),
            Svm(**safetensors.numpy.load_file(folder / _SVM_FILE)) if has_svm else None,
        )
    except ValidationError as error:
        raise UsageError(f"The model in {folder} cannot be used: {describe_validation(error)}") from error
    except KeyError as error:
        raise UsageError(f"The model in {folder} cannot be used: {SETTINGS_FILE} lacks {error}.") from error
    except (OSError, TypeError, ValueError, SafetensorError) as error:
        raise UsageError(f"The model in {folder} cannot be used: {error}") from error


def save_model(model: Model, folder: str | Path) -> None:
    """Never overwrites a model. `model.json` is written last and marks the folder as whole."""
    folder = Path(folder)
    if (folder / SETTINGS_FILE).exists():
        raise UsageError(f"{folder} already holds a model.")
    for index, weights in enumerate(model.members):
        save_arrays(weights, _member_path(folder, index))
    if model.svm:
        save_arrays(vars(model.svm), folder / _SVM_FILE)
    fields = model.settings.model_dump(mode="json") | {"members": len(model.members), "svm": model.svm is not None}
    write_json(folder / SETTINGS_FILE, fields)


def _member_path(folder: Path, index: int) -> Path:
    return folder / f"member_{index + 1}.safetensors"


def save_arrays(arrays: Weights, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))
