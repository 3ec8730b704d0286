"""Fast Gleason grading of prostate biopsies. Research software, not a medical device."""

import importlib
from typing import TYPE_CHECKING

from gleason_jax.common.installation import VERSION

__version__ = VERSION

# Loaded on first use, so that importing the package, and `--help`, do not import JAX.
_EXPORTS = {
    "CasePrediction": "assistant.case_call",
    "Core": "grading.cores",
    "EmbeddedSlide": "results.feature_store",
    "Embedder": "api.embedding",
    "Embedding": "pipeline.embedding",
    "Explainer": "assistant.explaining",
    "Explanation": "assistant.explaining",
    "Grader": "api.grading",
    "Grading": "grading.grade",
    "Piece": "grading.pieces",
    "Run": "results.run",
    "SlideResult": "grading.result",
    "TrainedModel": "api.training",
    "UsageError": "common.errors",
    "draw_biopsy": "api.grading",
    "drop": "api.grading",
    "embed": "api.embedding",
    "evaluate": "api.evaluation",
    "export": "api.exports",
    "grade": "api.grading",
    "load_results": "api.grading",
    "merge": "api.grading",
    "predict_case": "assistant.case_call",
    "regrade": "api.grading",
    "train": "api.training",
}
__all__ = [
    "CasePrediction",
    "Core",
    "EmbeddedSlide",
    "Embedder",
    "Embedding",
    "Explainer",
    "Explanation",
    "Grader",
    "Grading",
    "Piece",
    "Run",
    "SlideResult",
    "TrainedModel",
    "UsageError",
    "draw_biopsy",
    "drop",
    "embed",
    "evaluate",
    "export",
    "grade",
    "load_results",
    "merge",
    "predict_case",
    "regrade",
    "train",
]

if TYPE_CHECKING:
    from gleason_jax.api.embedding import Embedder, embed
    from gleason_jax.api.evaluation import evaluate
    from gleason_jax.api.exports import export
    from gleason_jax.api.grading import Grader, draw_biopsy, drop, grade, load_results, merge, regrade
    from gleason_jax.api.training import TrainedModel, train
    from gleason_jax.assistant.case_call import CasePrediction, predict_case
    from gleason_jax.assistant.explaining import Explainer, Explanation
    from gleason_jax.common.errors import UsageError
    from gleason_jax.grading.cores import Core
    from gleason_jax.grading.grade import Grading
    from gleason_jax.grading.pieces import Piece
    from gleason_jax.grading.result import SlideResult
    from gleason_jax.pipeline.embedding import Embedding
    from gleason_jax.results.feature_store import EmbeddedSlide
    from gleason_jax.results.run import Run


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    """For completion in a notebook."""
    return [*globals(), *__all__]
