"""All that is said of each case: its slides' results, gathered by the manifest's case names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gleason_jax.common.locations import locate
from gleason_jax.grading.cases import CaseGrading, CaseSlide, grade_case
from gleason_jax.grading.flags import SUSPICIOUS_CELLS
from gleason_jax.grading.grade import highest_grading
from gleason_jax.grading.result import SlideResult
from gleason_jax.tables import column_name, columns, name_key


@dataclass(frozen=True)
class CaseResult:
    """Slides of other stains and without tissue are in `slides`, and add nothing to the figures."""

    slides: tuple[SlideResult, ...]

    @property
    def name(self) -> str:
        return self.slides[0].case

    @property
    def graded(self) -> list[SlideResult]:
        return [slide for slide in self.slides if slide.grading]

    @property
    def status(self) -> Literal["graded", "incomplete", "no_tissue"]:
        if any(slide.status == "failed" for slide in self.slides):
            return "incomplete"
        return "graded" if self.graded else "no_tissue"

    @cached_property
    def grading(self) -> CaseGrading | None:
        """`None` unless the status is "graded": a failed slide could hold the highest grade."""
        return self._so_far if self.status == "graded" else None

    @property
    def message(self) -> str:
        if self.status == "no_tissue":
            return "No slide has H&E-stained tissue."
        if failed := [self.slide_name(slide) for slide in self.slides if slide.status == "failed"]:
            so_far = f" The others reach {self._so_far.highest.grade}." if self._so_far else ""
            return f"Not graded: {', '.join(failed)}.{so_far}"
        return " ".join(
            f"{self.slide_name(slide)} {remark}" for slide in self.slides for remark in self._remarks(slide)
        )

    @property
    def highest_piece_grade(self) -> str:
        gradings = [piece.grading for slide in self.graded for piece in slide.pieces]
        return highest_grading(gradings).grade if gradings else ""

    @property
    def flags(self) -> dict[str, str]:
        """Its slides' flags. Each reason names its slide, and suspicious cells come first."""
        reasons = defaultdict(list)
        for slide in self.slides:
            for flag, reason in slide.flags.items():
                reasons[flag].append(f"{self.slide_name(slide)}: {reason}")
        return {flag: " ".join(reasons[flag]) for flag in sorted(reasons, key=lambda flag: flag != SUSPICIOUS_CELLS)}

    @property
    def other_columns(self) -> dict[str, str]:
        """The manifest's other columns that hold one value for the case, such as an age. Empty fields do not count."""
        values: dict[str, set[str]] = defaultdict(set)
        for slide in self.slides:
            for header, text in slide.other_columns.items():
                values[header] |= {text} - {""}
        return {header: min(texts) for header, texts in values.items() if len(texts) == 1}

    def slide_name(self, slide: SlideResult) -> str:
        """Its file name, or its path if another slide of the case has that name."""
        name = locate(slide.slide).name
        return name if self._file_names[name] == 1 else slide.slide

    def _remarks(self, slide: SlideResult) -> Iterator[str]:
        """What a reader of the case's figures would not guess. Each goes on from the slide's name."""
        if slide.status == "no_tissue":
            yield "is left out, because no tissue was found on it."
        # A slide that the manifest calls another stain is never opened.
        if slide.status == "other_stain" and slide.mpp:
            yield "is left out, because its colors are not those of H&E."
        if not (slide.grading and self.grading):
            return
        if (slide.core_count or 0) > len(slide.cores) and slide.grading.is_tumor:
            yield (
                f"is stated to hold {slide.core_count} cores, and {len(slide.cores)} could be told apart, so more may "
                "be positive."
            )
        if not slide.stated_cores and (sections := sum(len(core.sections) for core in slide.cores)) > len(slide.cores):
            cores = f"{len(slide.cores)} core{'s' * (len(slide.cores) > 1)}"
            yield f"has {sections} strands that were taken for serial sections of {cores}."
        pieces = [piece for piece in slide.pieces if piece.grading.grade_group > self.grading.highest.grade_group]
        if pieces:
            piece = max(pieces, key=lambda piece: (piece.grading.grade_group, piece.tissue_mm2))
            yield (
                f"has a piece of {piece.tissue_mm2:.2f} mm² that would be {piece.grading.gleason_score} alone. It is "
                "scored with the rest of its core."
            )

    @cached_property
    def _file_names(self) -> Counter[str]:
        return Counter(locate(slide.slide).name for slide in self.slides)

    @cached_property
    def _so_far(self) -> CaseGrading | None:
        slides = [
            CaseSlide(slide.grading, slide.tissue_mm2 or 0, slide.cores, slide.core_count, _specimen(slide))
            for slide in self.slides
            if slide.grading
        ]
        return grade_case(slides) if slides else None


def gather_cases(results: Iterable[SlideResult]) -> list[CaseResult]:
    """In the order of their first slides. Slides without a case are left out."""
    by_case = defaultdict(list)
    for result in results:
        if result.case:
            by_case[name_key(result.case)].append(result)
    return [CaseResult(tuple(slides)) for slides in by_case.values()]


def names_a_core(header: str) -> bool:
    """True for a manifest's columns that say which core a slide holds, or where it was taken."""
    return column_name(header) in (*columns.CORE_NAME, *columns.CORE_PLACE)


def _specimen(slide: SlideResult) -> frozenset[tuple[str, str]] | None:
    """The name that a manifest gives to the slide's core, with the place that it was taken from."""
    stated = {
        column_name(header): name_key(text)
        for header, text in slide.other_columns.items()
        if text and names_a_core(header)
    }
    return frozenset(stated.items()) if stated.keys() & columns.CORE_NAME else None
