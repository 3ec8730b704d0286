"""How people spell names, stains, splits, yes and no, and nothing at all."""

import re
import unicodedata

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "-", "--", "\u2013", "\u2014"})
DITTO = frozenset({'"', "''", "\u201c", "\u201d", "\u201e", "\u3003", '-"-', "ditto", "same as above"})

UNKNOWN = re.compile(r"unknown|\?+|unspecified|not (stated|recorded|known|given|specified|available)")

YES_OR_NO = {
    **dict.fromkeys(("1", "1.0", "y", "yes", "true", "assisted", "with"), "yes"),
    **dict.fromkeys(("0", "0.0", "n", "no", "false", "unassisted", "without"), "no"),
}
SPLITS = {
    **dict.fromkeys(("", "train", "training"), "train"),
    **dict.fromkeys(("tune", "tuning", "dev"), "tune"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}

# In English, German, French, Spanish, Italian, Dutch and the Nordic languages, with accents taken off.
_HEMATOXYLIN, _AND = r"(h|h?a?emat+os?[sx]\w*|hamatox\w*|htx)", r"( ?(and|und|et|en|och|og|y|e) ?| )?"
_HE = re.compile(rf"\b({_HEMATOXYLIN}{_AND}(es?|eo[sz]in\w*)|hne|ee)(stain\w*|farbung)?(?![a-z])")
_OTHER_STAIN = re.compile(
    r"\b(other|unstained|special|ihc|ish|fish|if|immun\w+|dab|cocktail|triple|pin ?[234]|amacr|racemase|hmw ?ck|hmwk"
    r"|\w*keratin|pan ?ck|ae ?1|34 ?\w? ?e ?12|(cd|ck|ki|mib|nkx|gata|her|pd ?l|p) ?\d\w*|erg|pten|psap?|psma|pap|ar"
    r"|synaptophysin|chromogranin|pas|pasd|trichrome?|masson|gieson|giemsa|alcian|congo|reticulin|feulgen|hps)\b"
)


def name_key(name: str) -> str:
    """Equal for two spellings of one case, reader or site that differ in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def keyword(text: str) -> str:
    """A typed word as the lists of spellings hold it: in lower case, and without a closing period."""
    return name_key(text).removesuffix(".")


def is_he(stain: str) -> bool:
    """Whether a stain's name, such as "H&E recut" or "p63", is H&E. Raises `ValueError` if it does not tell.

    A slide of another stain is left out of its case, so a name that is merely unknown must not count as one.
    """
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", stain.casefold()) if not unicodedata.combining(c))
    words = re.sub(r"[\W_]+", " ", unaccented).strip()
    # "Not H&E" names another stain, and "not recorded" none.
    if words.startswith("other ") or (
        (negation := re.match(r"(not|non) ", words)) and _HE.match(words, negation.end())
    ):
        return False
    if bool(_HE.search(words)) == bool(_OTHER_STAIN.search(words)):
        raise ValueError(
            f"the stain '{stain}' may or may not be H&E. Write H&E, or 'other: {stain}', or leave it empty "
            "to let the slide's colors decide."
        )
    return bool(_HE.search(words))
