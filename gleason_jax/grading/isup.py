"""The ISUP rule for needle biopsies."""

import re
from collections.abc import Sequence

import numpy as np

from gleason_jax.vocabulary import GRADES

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
    if score is None:
        return 0
    return {(3, 3): 1, (3, 4): 2, (4, 3): 3}.get(score, 4 if sum(score) == 8 else 5)


def parse_grade(text: str) -> int:
    """The Grade Group, 0 to 5, for "GG2", "2", "3+4", "3 + 4 = 7", "0+0", "benign" and the like."""
    plain = re.sub(r"[\s_]", "", text.lower())
    if plain in ("0+0", "0+0=0", "negative", "benign", "non-tumor", "nontumor", "non-tumour", "normal"):
        return 0
    if group := re.fullmatch(r"(?:gg|isup|gradegroup)?([0-5])(?:[.,]0+|(?<=4)-5)?", plain):
        return int(group[1])
    score = re.fullmatch(r"(?:gs|gleason)?([345])\+([345])(?:=(\d+))?", plain)
    if score and int(score[3] or int(score[1]) + int(score[2])) == int(score[1]) + int(score[2]):
        return grade_group((int(score[1]), int(score[2])))
    hint = "a Gleason sum, which can be several Grade Groups" if plain in ("6", "7", "8", "9", "10") else "not a grade"
    raise ValueError(f"'{text}' is {hint}. Write a score such as 3+4, a group such as GG2, or benign.")


def grade_index(group: int) -> int:
    """The place of a Grade Group in `GRADES`, where 4 and 5 are one."""
    return min(group, len(GRADES) - 1)
