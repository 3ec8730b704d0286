"""All that is said of one slide."""

import copy
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from PIL import Image

from gleason_jax.common import notebook
from gleason_jax.common.errors import UsageError
from gleason_jax.common.figures import format_area, format_length, format_percent, format_probability
from gleason_jax.common.vocabulary import CLASSES, GP3, NOT_A_DEVICE, Status
from gleason_jax.grading.cores import Core
from gleason_jax.grading.grade import Grading
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import Piece
from gleason_jax.grading.thresholds import Thresholds


@dataclass(frozen=True)
class Quality:
    """What the flags need that a heatmap does not hold."""

    # The share of the tissue cells that are out of focus.
    blurred_share: float
    # The tissue's mean optical density of red, green and blue, before normalization.
    stain_density: tuple[float, float, float]
    # The share of the tissue's area that is unlike the model's training tissue, if the model can tell.
    unfamiliar_share: float | None = None


@dataclass(frozen=True)
class SlideResult:
    """`grading` is set only if `status` is "graded". The files' paths are relative to the run's folder, or empty."""

    slide: str
    status: Status
    model: str
    context: str
    message: str = ""
    grading: Grading | None = None
    tissue_mm2: float | None = None
    heatmap: str = ""
    overlay: str = ""
    tissue_picture: str = ""
    case: str = ""
    pieces: tuple[Piece, ...] = ()
    # Each flag with its reason.
    flags: dict[str, str] = field(default_factory=dict)
    quality: Quality | None = None
    # Level 0's µm per pixel in x and y, as it was used.
    mpp: tuple[float, float] | None = None
    # The hash of the model without its second stage, and their precision.
    networks: str = ""
    precision: str = ""
    # The model's, so that a report needs no model.
    thresholds: Thresholds | None = None
    notice: str = ""
    qupath_origin_px: tuple[int, int] = (0, 0)
    # Results of release 0.2.0 and before have none of what follows.
    cores: tuple[Core, ...] = ()
    # How many cores a manifest stated, and its other columns by header.
    stated_cores: int | None = None
    other_columns: dict[str, str] = field(default_factory=dict)
    # The file's `fingerprint`, whether the model was trained or calibrated on it, and the slide's `file_content`.
    fingerprint: str = ""
    seen_in_training: bool | None = None
    content: str = ""
    # The name of its HDF5 file, in a folder of `embed`.
    features: str = ""

    # Set by `with_files`. It is no field, because where the files lie is neither stored nor compared.
    _files: ClassVar[Mapping[str, Path | bytes]] = {}

    @property
    def grade(self) -> str | None:
        return self.grading.grade if self.grading else None

    @property
    def probabilities(self) -> np.ndarray | None:
        """`[rows, columns, 4]`: each cell's non-tumor, GP3, GP4 and GP5, or NaN off the tissue. Read at each use."""
        return self._heatmap().probabilities if self.grading else None

    @property
    def origin_px(self) -> tuple[float, float] | None:
        """Where the first cell of `probabilities` has its top left corner: x and y in level-0 pixels."""
        return self._heatmap().origin_px if self.grading else None

    @property
    def pitch_px(self) -> tuple[float, float] | None:
        """A cell's width and height in level-0 pixels. That in row r, column c starts at origin + (c, r) × pitch."""
        return self._heatmap().pitch_px if self.grading else None

    @property
    def picture(self) -> Image.Image | None:
        """The tissue, with each tumor cell tinted by its pattern, above a legend."""
        return Image.open(io.BytesIO(self._read("overlay"))) if self.grading else None

    @property
    def summary(self) -> str:
        """The result in one line."""
        if not (grading := self.grading):
            return " ".join([f"{self.status}.", self.message, *self.flags.values()])
        likely = grading.probabilities.get(grading.grade)
        certainty = f"{format_probability(likely)} likely" if likely else "by the ISUP rule"
        text = f"{grading.grade} ({certainty}) in {format_area(self.tissue_mm2 or 0)} mm²"
        if grading.is_tumor:
            shares = grading.gp3_pct, grading.gp4_pct, grading.gp5_pct
            patterns = ", ".join(
                f"{name} {format_percent(share)}" for name, share in zip(CLASSES[GP3:], shares, strict=True)
            )
            text += f"; Gleason {grading.gleason_score}, {format_percent(grading.tumor_pct)} tumor; {patterns}"
        return text + f"; flags: {', '.join(self.flags)}" * bool(self.flags)

    @property
    def core_count(self) -> int | None:
        """As stated, or else as found. Cores that touch are found as one, so `cores` can hold fewer."""
        return (self.stated_cores or len(self.cores)) if self.cores else None

    def has_cores_for(self, stated_cores: int | None) -> bool:
        """False if the cores were found under another stated number."""
        return not self.cores or self.stated_cores == stated_cores

    def with_files(self, files: Mapping[str, Path | bytes]) -> Self:
        """A copy that can read its "heatmap" and "overlay", each from a path or from memory."""
        object.__setattr__(result := copy.copy(self), "_files", files)
        return result

    def _heatmap(self) -> Heatmap:
        return Heatmap.from_npz(self._read("heatmap"), f"The heatmap of {self.slide}")

    def _read(self, kind: str) -> bytes:
        if isinstance(file := self._files.get(kind), bytes):
            return file
        if not (file and file.is_file()):
            raise UsageError(
                f"The {kind} of {self.slide} is not at hand. If its folder has moved or was graded again, "
                "open it with gleason_jax.load_results."
            )
        return file.read_bytes()

    def _repr_html_(self) -> str:
        parts = [notebook.paragraphs(self.summary)]
        if self.grading:
            parts.append(notebook.paragraphs(*self.flags.values()))
            parts.append(notebook.table(("Core", "Score", "Length, mm", "Involved"), self._core_rows()))
            try:
                parts.append(notebook.picture(self._read("overlay"), "The tissue, with tumor tinted by its pattern"))
            except UsageError as error:
                parts.append(notebook.paragraphs(str(error)))
        return notebook.display(self.slide, *parts, notebook.paragraphs(f"{self.notice} {NOT_A_DEVICE}".strip()))

    def _core_rows(self) -> list[tuple[object, ...]]:
        return [
            (
                n,
                one.grading.gleason_score or one.grading.grade,
                format_length(one.length_mm),
                format_percent(one.involved_pct),
            )
            for n, one in enumerate(self.cores, start=1)
        ]
