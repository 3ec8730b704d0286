"""What the web application's JSON interface takes and gives."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from gleason_jax.slides.pixel_size import PLAUSIBLE_MPP, is_plausible


def _plausible(mpp: float) -> float:
    if not is_plausible(mpp):
        raise ValueError("The pixel size must be {:g} to {:g} µm per pixel.".format(*PLAUSIBLE_MPP))
    return mpp


Mpp = Annotated[float, AfterValidator(_plausible), Field(description="The patch's µm per pixel.")]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class CaseName(Request):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^\P{Cc}*$")]


class NewCase(CaseName):
    blind: bool = Field(default=False, description="Withhold the model's results until the reader has answered.")


class PixelSize(Request):
    mpp: Mpp


class Seen(Request):
    """What a reader had in front of them. An answer is refused if the case has changed since."""

    patches: list[int] = Field(description="The patches' ids, in the case's order.")
    mpps: list[float] | None = Field(default=None, description="Their pixel sizes.")
    saved: float | None = Field(description="That of the case's feedback, or null if it had none.")


class FirstDiagnosis(Request):
    diagnosis: str | None = Field(max_length=200, description="Null declines to give one.")
    seen: Seen | None = None


class Feedback(Request):
    diagnosis: str = Field(max_length=200)
    comment: str = Field(default="", max_length=5000)


class NewFeedback(Feedback):
    agrees: bool | None = Field(default=None, description="If given: whether the diagnosis is the model's call.")
    seen: Seen | None = None


class PatchResult(BaseModel):
    call: str
    probabilities: dict[str, float]
    maps: dict[str, list[list[float]]] = Field(description="Rows of values from 0 up to the class's probability.")
    map_extent: tuple[float, float] = Field(
        default=(1, 1), description="The maps' width and height, as shares of the patch's. Older results have others."
    )


class WaitingPatch(BaseModel):
    id: int
    file_name: str
    stated_mpp: float | None = Field(description="The pixel size that its file states.")


class Patch(BaseModel):
    id: int
    file_name: str
    mpp: float
    result: PatchResult | None = Field(description="Null while the case is blind.")


class Prediction(BaseModel):
    call: str
    probabilities: dict[str, float] = Field(description="The mean over the patches that decide the call.")
    votes: dict[str, int]
    patches_disagree: bool
    gleason_score: str | None = Field(default=None, description="Such as 3+4, from a Gleason model's tumor patches.")
    grade_group: int | None = Field(default=None, description="From a Gleason model: 1 to 5, or 0 for non-tumor.")


class SavedFeedback(Feedback):
    agrees: bool
    saved: float
    prediction: Prediction = Field(description="What the reader had been shown.")


class CaseSummary(BaseModel):
    id: int
    name: str
    created: float
    diagnosis: str | None


class Case(CaseSummary):
    model: str
    classes: list[str]
    blind: bool
    first_diagnosis: str | None
    patches: list[Patch]
    waiting: list[WaitingPatch] = Field(description="The patches that await their pixel size.")
    prediction: Prediction | None
    feedback: SavedFeedback | None


class Session(BaseModel):
    user: str
    seconds_left: float
    model: str
    classes: list[str]
    notice: str
    max_upload_bytes: int
