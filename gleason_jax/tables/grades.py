"""How people write a grade: as a Grade Group, a Gleason score or sum, two patterns, or a word for no tumor."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gleason_jax.tables import columns
from gleason_jax.tables.rows import Row
from gleason_jax.tables.values import keyword

Score = tuple[int, int]

# The ISUP Grade Group of each (primary, secondary) pair of patterns.
GRADE_GROUPS = {(3, 3): 1, (3, 4): 2, (4, 3): 3, (4, 4): 4, (3, 5): 4, (5, 3): 4, (4, 5): 5, (5, 4): 5, (5, 5): 5}

# What a text allows is a set of scores, so that "7" beside "GG2" leaves 3+4, and "3+3" beside "GG5" nothing.
_BENIGN = (0, 0)
_GROUP_OF = {_BENIGN: 0, **GRADE_GROUPS}
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_CANCER = r"(cancer|tumou?r|malignancy|(adeno)?carcinoma)"
_NO_TUMOR = re.compile(
    rf"\b(benign( prostat(e|ic))?( tissue| hyperplasia)?|negative( for {_CANCER})?|neg|normal|nc|bph"
    rf"|(no( evidence of)?|non)[ -]?({_CANCER}|cancerous|malignant)( seen| found| identified)?|{_CANCER}[ -]free)\b"
)
_PART_PATTERNS = (
    rf"(?P<benign>{_NO_TUMOR.pattern})",
    r"(?P<primary>\d) ?\+ ?(?P<secondary>\d)(?!\d)",
    r"(?P<high>((gg|isup|group|grade)[ :]*)?4 ?[-\u2013/] ?(gg)?5)(?!\d)",
    r"(gg|isup|who|group)( grade)?[ :-]*(?P<group>\d|iv|v|i{1,3})(?!\w)",
    r"(?P<scored>(gs|gleason( grade)?|score|sum)[ :]*)?(?P<number>\d+)(?!\d| ?\+)([.,]0+)?(?P<letter>[ab]\b)?",
)
_PARTS = re.compile("|".join(_PART_PATTERNS))
_FILLER = re.compile(r"gleason|score|sum|gs|grade|isup|who|prostatic|acinar|adenocarcinoma|[ ()\[\]=,;:]|(?<= )[-/] ")
_ADVICE = {
    r"\b(asap|atypi\w+|suspicious)\b": "is neither cancer nor benign. Write the final diagnosis, or leave the grade "
    "empty to leave the slide out",
    r"\b(hg)?[ -]?pin\b": "is not invasive cancer and has no grade. Write benign, or leave the grade empty "
    "to leave the slide out",
    r"\d ?\+ ?\d ?\+|tertiary": "has a third pattern. For a biopsy, write the commonest and the highest, such as 3+5",
}
_HOW = "Write a score such as 3+4, a group such as GG2, or benign."
# PANDA's published table gives this slide both 4+3 and Grade Group 2. The challenge was scored on the group.
_PANDA_MISPRINT = "b0a92a74cb53899311acc30b7405e101"


@dataclass(frozen=True)
class StatedGrade:
    """`group` is 0 for no tumor, or 1 to 5. It is 4 for "GG4-5", and then `is_4_or_5` is set."""

    group: int
    is_4_or_5: bool = False
    # Only where the patterns were written, or follow from a sum.
    score: Score | None = None


@dataclass(frozen=True)
class _Claim:
    """What one cell, or a pair of pattern cells, says."""

    scores: frozenset[Score]
    names_patterns: bool = False


def parse_grade(text: str) -> int:
    """The Grade Group, 0 to 5, for "GG2", "2", "3+4", "7 (3+4)", "6", "benign" and the like. Else a `ValueError`."""
    return _settle({f"'{text}'": _claim(text, "")}).group


def stated_grade(row: Row, only: str | None = None) -> StatedGrade | None:
    """The grade that a row's grade columns agree on, or that of the `only` column. `None` if they are empty."""
    names = [only] if only else [*columns.GRADE, *columns.GRADE_GROUP, *columns.GLEASON_SCORE]
    if not only and _PANDA_MISPRINT in row[row.column(columns.SLIDE)] and row.optional("isup_grade"):
        names = ["isup_grade"]
    try:
        claims = {f"{name} '{text}'": _claim(text, name) for name in names if (text := row.optional(name))}
        if not only and _has_patterns(row):
            claims |= _pattern_claims(row)
        return _settle(claims) if claims else None
    except ValueError as error:
        raise row.error(str(error)) from error


def has_grade_columns(row: Row) -> bool:
    return row.has((*columns.GRADE, *columns.GRADE_GROUP, *columns.GLEASON_SCORE)) or _has_patterns(row)


def _has_patterns(row: Row) -> bool:
    return row.has(columns.PRIMARY) and row.has(columns.SECONDARY)


def _pattern_claims(row: Row) -> dict[str, _Claim]:
    names = row.column(columns.PRIMARY), row.column(columns.SECONDARY)
    patterns = [_pattern(row.optional(name) or "") for name in names]
    if not any(patterns):
        return {}
    described = " with ".join(f"{name} '{row[name]}'" for name in names)
    text = "0+0" if patterns == ["0", ""] else "+".join(patterns)
    if not re.fullmatch(r"0\+0|[345]\+[345]", text):
        raise ValueError(f"{described} is not a score. Each pattern must be 3, 4 or 5, or both 0 for no tumor.")
    return {described: _claim(text, "")}


def _pattern(text: str) -> str:
    word = keyword(text)
    return "0" if _NO_TUMOR.fullmatch(word) else re.sub(r"^(gp|g|gleason|pattern) ?|[.,]0+$", "", word)


def _settle(claims: dict[str, _Claim]) -> StatedGrade:
    scores = frozenset.intersection(*(claim.scores for claim in claims.values()))
    groups = sorted({_GROUP_OF[score] for score in scores})
    if not groups:
        raise ValueError(f"{' and '.join(claims)} contradict each other. Correct one of them.")
    if len(groups) > 1 and groups != [4, 5]:
        raise ValueError(f"{' and '.join(claims)} is a Gleason sum, which can be several Grade Groups. {_HOW}")
    is_scored = len(scores) == 1 and groups != [0] and any(claim.names_patterns for claim in claims.values())
    return StatedGrade(groups[0], len(groups) > 1, min(scores) if is_scored else None)


def _claim(text: str, column: str) -> _Claim:
    plain = keyword(text).replace("_", " ")
    parts = list(_parts(plain, text, column))
    if parts and not _FILLER.sub("", _PARTS.sub("", plain)):
        if scores := frozenset.intersection(*(part.scores for part in parts)):
            return _Claim(scores, any(part.names_patterns for part in parts))
        raise ValueError(f"'{text}' is not a grade: its parts contradict each other.")
    advice = next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, plain)), None)
    raise ValueError(f"'{text}' {advice}." if advice else f"'{text}' is not a grade. {_HOW}")


def _parts(plain: str, text: str, column: str) -> Iterator[_Claim]:
    for part in _PARTS.finditer(plain):
        if part["benign"]:
            yield _of_groups([0])
        elif part["primary"]:
            score = int(part["primary"]), int(part["secondary"])
            if score not in _GROUP_OF:
                raise ValueError(f"'{text}' is not a grade: a biopsy's patterns are 3, 4 and 5.")
            yield _Claim(frozenset([score]), names_patterns=True)
        elif part["high"]:
            yield _of_groups([4, 5])
        elif part["group"]:
            yield _of_groups([int(_ROMAN.get(part["group"], part["group"]))])
        else:
            is_alone = part[0] == plain
            yield _of_number(int(part["number"]), part["letter"], bool(part["scored"]), text, column * is_alone)


def _of_number(number: int, letter: str | None, is_scored: bool, text: str, column: str) -> _Claim:
    """Up to 5 a number is a Grade Group, and from 6 a Gleason sum, unless its column or its prefix says otherwise."""
    if number > 10 or (letter and number != 7) or (number > 5 and column in columns.GRADE_GROUP):
        raise ValueError(f"'{text}' is not a grade. Grade Groups run from 1 to 5, and Gleason sums from 6 to 10.")
    if number > 5:
        # German reports write 3+4 as 7a and 4+3 as 7b.
        sums = {"a": [(3, 4)], "b": [(4, 3)]}.get(letter or "") or [s for s in GRADE_GROUPS if sum(s) == number]
        return _Claim(frozenset(sums), names_patterns=True)
    if (is_scored and number) or (column in columns.GLEASON_SCORE and number >= 3):
        raise ValueError(f"'{text}' as a Gleason score could be a pattern, a sum or a Grade Group. {_HOW}")
    return _of_groups([number])


def _of_groups(groups: Sequence[int]) -> _Claim:
    return _Claim(frozenset(score for score, group in _GROUP_OF.items() if group in groups))
