"""What a region can be labelled as, and the names people give those labels."""

import re
from collections.abc import Iterable, Mapping
from enum import IntEnum

from gleason_jax.common.errors import UsageError


class Label(IntEnum):
    """The first four are the classes. `TUMOR` is cancer of no stated pattern."""

    NON_TUMOR = 0
    GP3 = 1
    GP4 = 2
    GP5 = 3
    TUMOR = 4
    UNLABELLED = 5


_NAMES = {
    Label.NON_TUMOR: "nontumor nontumour notumor benign normal negative stroma nc noncancer noncancerous 0+0",
    Label.TUMOR: "tumor tumour cancer carcinoma adenocarcinoma malignant",
    Label.UNLABELLED: "unlabelled unlabeled ignore background",
}
_LABEL_OF = {name: label for label, names in _NAMES.items() for name in names.split()}
# A mixed annotation such as 3+4 trains as its first pattern. A bare digit could be a class index.
_PATTERN = re.compile(r"(?:gp|g|gs|gleason|pattern|gleasonpattern|(?=\d\+))([345])(?:\+[345](?:=\d+)?)?")
# Findings that are neither benign nor a pattern, so that a lab must choose, and the usual choice.
_USUAL = {r"(hg|highgrade)?pin$": "non-tumor", r"asap|atypi|suspicious|idc|intraductal": "unlabelled"}


def resolve_labels(names: Iterable[str], renamed: Mapping[str, str], where: object) -> dict[str, Label]:
    """The label for each name. `renamed` maps a data set's own names to ours, and comes first."""
    found = {name: parse_label(name, renamed) for name in sorted(set(names))}
    if unknown := [name for name, label in found.items() if label is None]:
        usual = {name: ours for name in unknown for words, ours in _USUAL.items() if re.match(words, plain_name(name))}
        examples = " ".join(f"--label '{name}={ours}'" for name, ours in (usual or {unknown[0]: "GP3"}).items())
        raise UsageError(
            f"{where}: unknown label {', '.join(map(repr, unknown))}. Labels found: {', '.join(map(repr, found))}. "
            f"Map each one to non-tumor, GP3, GP4, GP5, tumor or unlabelled, as in {examples}."
        )
    return {name: label for name, label in found.items() if label is not None}


def is_label_name(name: str, renamed: Mapping[str, str]) -> bool:
    return parse_label(name, renamed) is not None


def plain_name(name: str) -> str:
    return re.sub(r"[\s_*-]", "", name.casefold())


def parse_label(name: str, renamed: Mapping[str, str]) -> Label | None:
    name = next((ours for theirs, ours in renamed.items() if plain_name(theirs) == plain_name(name)), name)
    pattern = _PATTERN.fullmatch(plain_name(name))
    return Label(int(pattern[1]) - 2) if pattern else _LABEL_OF.get(plain_name(name))
