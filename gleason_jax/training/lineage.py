"""What a model says of where it came from: its notice, and the slides that it must not be scored on."""

from collections.abc import Iterable

from gleason_jax.models.model import Model, ModelSettings


def derived_notice(parent: ModelSettings, change: str) -> str:
    """The notice of a model made from `parent` by a `change` such as "Fine-tuned on 40 images".

    The parent's own notice is not copied, because what it says of data and accuracy need not hold any longer.
    """
    licence = f" Its licence is {parent.licence}." if parent.licence else ""
    return f"{change}, from the model {parent.name}, and not independently validated.{licence}"


def taught_by(settings: ModelSettings, encoder: str, licence: str | None, is_restrictive: bool) -> ModelSettings:
    """Adds an encoder's licence to that of the model it taught. A restrictive one goes into the notice too."""
    terms = f"{licence or 'unknown terms'}, from the teacher {encoder}"
    sentence = f"Its use is subject to {terms}." if is_restrictive else ""
    licences = settings.licence if terms in settings.licence else "; ".join(filter(None, [settings.licence, terms]))
    return settings.model_copy(update={"licence": licences, "notice": f"{settings.notice} {sentence}".strip()})


def calibrated_on(model: Model, fingerprints: Iterable[str]) -> Model:
    """Adds images to those that shaped the model's second stage or limits, unless it was trained on them."""
    known = {*model.settings.calibrated_on, *fingerprints} - set(model.settings.trained_on)
    return model.with_settings(calibrated_on=tuple(sorted(known)))
