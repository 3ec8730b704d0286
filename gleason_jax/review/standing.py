"""How a verdict stands to what the results folder now says of its slide."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from gleason_jax.grading.result import SlideResult
from gleason_jax.results.verdicts import BENIGN, UNDECIDED, ModelCall, Score, Verdict
from gleason_jax.slides.identity import undated

Difference = Literal["missed cancer", "false cancer", "other score"]


@dataclass(frozen=True)
class Standing:
    verdict: Verdict
    result: SlideResult
    # The result's.
    call: ModelCall

    @property
    def is_of_other_file(self) -> bool:
        """Whether the slide has been replaced and graded again since, so that the reader saw other pixels."""
        return is_other_file(self.verdict.content, self.result)

    @property
    def score(self) -> Score | None:
        """The verdict's score, if it counts."""
        return None if self.is_of_other_file or self.verdict.is_contradictory else self.verdict.score

    @property
    def is_decided(self) -> bool:
        return self.score not in (None, UNDECIDED)

    @property
    def action(self) -> str:
        """What the reader did with the grade that was shown."""
        if not self.is_decided:
            return self.score or "unfinished"
        shown = self.verdict.shown.score
        return "graded" if not shown else "confirmed" if shown == self.score else "corrected"

    @property
    def has_model_changed(self) -> bool:
        return bool(self.score) and self.verdict.shown.score != self.call.score

    @property
    def difference(self) -> Difference | None:
        """From the model's present grade. A cancer on a slide that it did not grade is missed too."""
        called = self.call.score or BENIGN
        if not self.is_decided or called == self.score:
            return None
        return "missed cancer" if called == BENIGN else "false cancer" if self.score == BENIGN else "other score"


def model_call(result: SlideResult) -> ModelCall:
    score = cast(Score, result.grading.gleason_score or BENIGN) if result.grading else None
    return ModelCall(model=result.model, status=result.status, score=score)


def is_other_file(content: str, result: SlideResult) -> bool:
    return bool(content and result.content and undated(content) != undated(result.content))


def standings(verdicts: Sequence[Verdict], result: SlideResult) -> list[Standing]:
    """Those of a slide's verdicts that are not withdrawn, oldest first."""
    call = model_call(result)
    return [Standing(one, result, call) for one in sorted(verdicts, key=lambda one: one.time) if not one.is_empty]


def agreed_score(reads: Sequence[Standing]) -> Score | None:
    """That of more than half of the readers who decided."""
    scores = [read.score for read in reads if read.is_decided]
    return next((score for score, votes in Counter(scores).items() if 2 * votes > len(scores)), None)
