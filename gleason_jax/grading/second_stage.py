"""From a slide's heatmap to its whole result: grade, pieces, cores and flags."""

from dataclasses import dataclass, replace

import numpy as np

from gleason_jax.grading.cores import grade_cores
from gleason_jax.grading.flags import OBSCURED_TISSUE, UsualStain, quality_flags
from gleason_jax.grading.grade import grade_classes
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import grade_pieces
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.svm import Svm
from gleason_jax.grading.thresholds import Thresholds, cell_classes


@dataclass(frozen=True)
class SecondStage:
    """All that a model needs after its networks have made a heatmap."""

    label: str
    notice: str
    thresholds: Thresholds
    svm: Svm | None
    usual_stain: UsualStain

    def graded(self, result: SlideResult, heatmap: Heatmap, classes: np.ndarray | None = None) -> SlideResult:
        """Fills in all that the heatmap says of the slide. `classes` are its `cell_classes`, if the caller has them."""
        probabilities = heatmap.cell_probabilities
        classes = cell_classes(probabilities, self.thresholds) if classes is None else classes
        grading = grade_classes(probabilities, classes, heatmap.cell_positions, self.thresholds, self.svm)
        pieces = grade_pieces(heatmap, classes, self.thresholds, self.svm)
        # A heatmap cannot tell what was left out of it.
        kept = {flag: reason for flag, reason in result.flags.items() if flag == OBSCURED_TISSUE}
        return replace(
            result,
            model=self.label,
            thresholds=self.thresholds,
            notice=self.notice,
            grading=grading,
            pieces=pieces,
            cores=grade_cores(heatmap, classes, pieces, self.thresholds, self.svm, result.stated_cores),
            flags=kept | quality_flags(grading, heatmap, result.quality, self.thresholds, self.usual_stain),
        )
