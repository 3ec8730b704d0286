"""A model on disk: JSON and safetensors, so that loading one runs no code from it."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from gleason_jax.common.errors import UsageError, describe_validation
from gleason_jax.common.files import replacing, write_json
from gleason_jax.grading.familiarity import Familiarity
from gleason_jax.grading.svm import Svm
from gleason_jax.models.classifier import KIND, Classifier, ClassifierSettings
from gleason_jax.models.damage import check_checksum, check_not_zeroed, checksum
from gleason_jax.models.model import FORMAT_VERSION, Model, ModelSettings
from gleason_jax.networks.weights import Weights

STARTER = Path(__file__).with_name("starter")
SETTINGS_FILE = "model.json"
_SVM_FILE = "svm.safetensors"
_FAMILIARITY_FILE = "familiarity.safetensors"


def load_model(folder: str | Path = STARTER) -> Model:
    """The Gleason model in a folder. Anything else, or a damaged model, raises `UsageError`."""
    if isinstance(model := load_any_model(folder), Classifier):
        raise UsageError(f"{folder} is a patch classifier, not a Gleason model. Use it with predict or serve.")
    return model


def load_any_model(folder: str | Path) -> Model | Classifier:
    """The Gleason model or patch classifier in a folder. A damaged one raises `UsageError`.

    The name `starter` stands for the starter, unless a folder of that name holds a model.
    """
    folder = Path(folder)
    if folder == Path(STARTER.name) and not (folder / SETTINGS_FILE).exists():
        folder = STARTER
    if not (folder / SETTINGS_FILE).is_file():
        raise UsageError(f"{folder} is not a model folder: it has no {SETTINGS_FILE}.")
    try:
        return _load(folder)
    except ValidationError as error:
        raise UsageError(f"The model in {folder} cannot be used: {describe_validation(error)}") from error
    except KeyError as error:
        raise UsageError(f"The model in {folder} cannot be used: {SETTINGS_FILE} lacks {error}.") from error
    except (OSError, TypeError, ValueError, SafetensorError) as error:
        raise UsageError(f"The model in {folder} cannot be used: {error}") from error


def _load(folder: Path) -> Model | Classifier:
    fields = json.loads((folder / SETTINGS_FILE).read_bytes())
    if fields["format_version"] != FORMAT_VERSION:
        raise ValueError(f"its format is version {fields['format_version']}; upgrade gleason-jax to read it")
    # The JSON names what belongs to the model, so that a lost file cannot go unnoticed.
    member_count, has_svm, checksums = fields.pop("members"), fields.pop("svm"), fields.pop("checksums", None)

    def read(name: str) -> Weights:
        content = (folder / name).read_bytes()
        if checksums is not None:
            check_checksum(name, content, checksums[name])
        arrays = safetensors.numpy.load(content)
        if checksums is None:
            check_not_zeroed(name, arrays)
        return arrays

    if fields.get("kind") == KIND:
        return Classifier(ClassifierSettings.model_validate(fields), read(_member_file(0)))
    has_familiarity = _FAMILIARITY_FILE in (checksums or {}) or (folder / _FAMILIARITY_FILE).exists()
    return Model(
        ModelSettings.model_validate(fields),
        tuple(read(_member_file(index)) for index in range(member_count)),
        Svm(**read(_SVM_FILE)) if has_svm else None,
        Familiarity(**read(_FAMILIARITY_FILE)) if has_familiarity else None,
    )


def save_model(model: Model, folder: str | Path) -> None:
    """Writes a Gleason model into a folder that holds none."""
    files = {_member_file(index): weights for index, weights in enumerate(model.members)}
    if model.svm:
        files[_SVM_FILE] = vars(model.svm)
    if model.familiarity:
        files[_FAMILIARITY_FILE] = vars(model.familiarity)
    _save(Path(folder), model.settings, len(model.members), files)


def save_classifier(classifier: Classifier, folder: str | Path) -> None:
    """Writes a patch classifier into a folder that holds no model."""
    _save(Path(folder), classifier.settings, 1, {_member_file(0): classifier.weights})


def _save(folder: Path, settings: BaseModel, member_count: int, files: Mapping[str, Weights]) -> None:
    """`model.json` is written last and marks the folder as whole."""
    if (folder / SETTINGS_FILE).exists():
        raise UsageError(f"{folder} already holds a model.")
    checksums = {name: save_arrays(arrays, folder / name) for name, arrays in files.items()}
    contents = {"members": member_count, "svm": _SVM_FILE in files, "checksums": checksums}
    write_json(folder / SETTINGS_FILE, settings.model_dump(mode="json") | contents)


def _member_file(index: int) -> str:
    return f"member_{index + 1}.safetensors"


def save_arrays(arrays: Weights, path: Path) -> str:
    """Writes a safetensors file, and returns the checksum of what it should now hold."""
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return checksum(content)
