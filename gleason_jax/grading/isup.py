"""The ISUP rule for needle biopsies."""

from collections.abc import Sequence

import numpy as np

from gleason_jax.common.vocabulary import GRADES
from gleason_jax.tables.grades import GRADE_GROUPS

_IGNORED_BELOW = 0.05


def gleason_score(shares: Sequence[float] | np.ndarray) -> tuple[int, int] | None:
    """The commonest pattern and the highest other one, from the tumor's GP3, GP4 and GP5 shares.

    A pattern lower than the commonest counts from 5%. A tie for commonest goes to the higher one.
    """
    present = {pattern: share for pattern, share in zip((3, 4, 5), shares, strict=True) if share > 0}
    if not present:
        return None
    primary = max(present, key=lambda pattern: (present[pattern], pattern))
    others = [p for p, share in present.items() if p > primary or (p < primary and share >= _IGNORED_BELOW)]
    return primary, max(others, default=primary)


def grade_group(score: tuple[int, int] | None) -> int:
    """1 to 5, or 0 for no tumor."""
    return GRADE_GROUPS[score] if score else 0


def grade_index(group: int) -> int:
    """The place of a Grade Group in `GRADES`, where 4 and 5 are one."""
    return min(group, len(GRADES) - 1)
