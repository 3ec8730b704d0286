"""A model on disk: JSON and safetensors, so that loading one runs no code from it."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from gleason_jax.errors import UsageError, describe_validation
from gleason_jax.files import replacing, write_json
from gleason_jax.grading.svm import Svm
from gleason_jax.models.classifier import KIND, Classifier, ClassifierSettings
from gleason_jax.models.model import FORMAT_VERSION, Model, ModelSettings
from gleason_jax.networks.weights import Weights

STARTER = Path(__file__).with_name("starter")
SETTINGS_FILE = "model.json"
_SVM_FILE = "svm.safetensors"


def load_model(folder: str | Path = STARTER) -> Model:
    if isinstance(model := load_any_model(folder), Classifier):
        raise UsageError(f"{folder} is a patch classifier, not a Gleason model. Use it with predict or serve.")
    return model


def load_any_model(folder: str | Path) -> Model | Classifier:
    folder = Path(folder)
    if not (folder / SETTINGS_FILE).is_file():
        raise UsageError(f"{folder} is not a model folder: it has no {SETTINGS_FILE}.")
    try:
        fields = json.loads((folder / SETTINGS_FILE).read_bytes())
        if fields["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format is version {fields['format_version']}; upgrade gleason-jax to read it")
        # The JSON names what belongs to the model, so that a lost file cannot go unnoticed.
        member_count, has_svm = fields.pop("members"), fields.pop("svm")
        if fields.get("kind") == KIND:
            return Classifier(
                ClassifierSettings.model_validate(fields), safetensors.numpy.load_file(_member_path(folder, 0))
            )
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
    _save(Path(folder), model.settings, model.members, model.svm)


def save_classifier(classifier: Classifier, folder: str | Path) -> None:
    _save(Path(folder), classifier.settings, [classifier.weights], None)


def _save(folder: Path, settings: BaseModel, members: Sequence[Weights], svm: Svm | None) -> None:
    """Never overwrites a model. `model.json` is written last and marks the folder as whole."""
    if (folder / SETTINGS_FILE).exists():
        raise UsageError(f"{folder} already holds a model.")
    for index, weights in enumerate(members):
        save_arrays(weights, _member_path(folder, index))
    if svm:
        save_arrays(vars(svm), folder / _SVM_FILE)
    write_json(folder / SETTINGS_FILE, settings.model_dump(mode="json") | {"members": len(members), "svm": bool(svm)})


def _member_path(folder: Path, index: int) -> Path:
    return folder / f"member_{index + 1}.safetensors"


def save_arrays(arrays: Weights, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))
