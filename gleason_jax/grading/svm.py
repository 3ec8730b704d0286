"""The calibrated SVM. scikit-learn fits it; it is stored and applied as plain arrays."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from gleason_jax.common.vocabulary import GRADES
from gleason_jax.grading.features import FEATURE_COUNT

PAPER_PENALTY = 100.0
PAPER_GAMMA = 0.25
# The one grade beyond `GRADES`, for an SVM that keeps GG4 and GG5 apart.
GG5 = len(GRADES)


@dataclass(frozen=True, eq=False)
class Svm:
    # The indices into `GRADES` that the fit saw. With `GG5` among them, the last of `GRADES` is GG4 alone.
    grades: np.ndarray
    gamma: np.ndarray
    support_vectors: np.ndarray
    # `[pairs, support vectors]` and `[pairs]`; a positive decision votes for the pair's first grade.
    coefficients: np.ndarray
    intercepts: np.ndarray
    # Slope and offset of each grade's sigmoid; for two grades, of the second alone.
    calibration: np.ndarray

    def __post_init__(self) -> None:
        grades, vectors = len(self.grades), len(self.support_vectors)
        pairs = grades * (grades - 1) // 2
        expected = {
            "gamma": (1,),
            "support_vectors": (vectors, FEATURE_COUNT),
            "coefficients": (pairs, vectors),
            "intercepts": (pairs,),
            "calibration": (grades if grades > 2 else 1, 2),
        }
        for name, shape in expected.items():
            if getattr(self, name).shape != shape or not np.isfinite(getattr(self, name)).all():
                raise ValueError(f"The SVM's {name} must be finite and of shape {shape}.")
        if not set(self.grades.tolist()) <= set(range(GG5 + 1)):
            raise ValueError(f"The SVM's grades must lie in 0..{GG5}.")

    @property
    def keeps_gg5_apart(self) -> bool:
        return GG5 in self.grades

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """`[n, 5]` for `[n, 6]`, one for each of `GRADES`. A grade that the fit never saw gets 0."""
        return np.add.reduceat(self.group_probabilities(features), np.arange(len(GRADES)), axis=1)

    def group_probabilities(self, features: np.ndarray) -> np.ndarray:
        """`[n, 6]`, by Grade Group. Unless it `keeps_gg5_apart`, that of GG4 stands for both."""
        distances = ((features[:, None] - self.support_vectors) ** 2).sum(-1)
        decisions = np.exp(-self.gamma * distances) @ self.coefficients.T + self.intercepts
        slopes, offsets = self.calibration.T
        if len(self.grades) == 2:
            second = expit(slopes * decisions - offsets)
            seen = np.hstack([1 - second, second])
        else:
            seen = expit(-(slopes * self._one_against_rest(decisions) + offsets))
        result = np.zeros((len(features), GG5 + 1))
        result[:, self.grades] = seen / seen.sum(1, keepdims=True)
        return result

    def _one_against_rest(self, decisions: np.ndarray) -> np.ndarray:
        """Each grade's votes, with its summed margins squeezed into ±1/3 to break ties."""
        pairs = np.array(list(itertools.combinations(range(len(self.grades)), 2)))
        first, second = np.eye(len(self.grades))[pairs.T]
        votes = (decisions >= 0) @ first + (decisions < 0) @ second
        margins = decisions @ (first - second)
        return votes + margins / (3 * (np.abs(margins) + 1))


def fit_svm(
    features: np.ndarray, grades: np.ndarray, penalty: float = PAPER_PENALTY, gamma: float = PAPER_GAMMA
) -> Svm:
    """The sigmoids are fitted on 10-fold held-out decisions."""
    # Imported here because grading does not need it and it takes a second to load.
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.svm import SVC

    folds = min(10, np.unique(grades, return_counts=True)[1].min())
    fitted = CalibratedClassifierCV(SVC(C=penalty, gamma=gamma), cv=folds, ensemble=False).fit(features, grades)
    (calibrated,) = fitted.calibrated_classifiers_
    svc = calibrated.estimator
    owner = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)
    coefficients = [
        np.where(owner == first, svc.dual_coef_[second - 1], 0) + np.where(owner == second, svc.dual_coef_[first], 0)
        for first, second in itertools.combinations(range(len(svc.classes_)), 2)
    ]
    # scikit-learn flips the sign when there are two classes.
    sign = -1 if len(svc.classes_) == 2 else 1
    return Svm(
        grades=svc.classes_.astype(np.int64),
        gamma=np.array([gamma]),
        support_vectors=svc.support_vectors_,
        coefficients=sign * np.array(coefficients),
        intercepts=sign * svc.intercept_,
        calibration=np.array([(sigmoid.a_, sigmoid.b_) for sigmoid in calibrated.calibrators]),
    )
