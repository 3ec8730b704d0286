"""A comparison of two models as a table and in words, for the terminal and for pages alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

_TITLES = {
    "missed_cancers": "Missed cancers",
    "false_alarms": "Benign called tumor",
    "agreement": "Agreement",
    "quadratic_kappa": "Quadratic kappa",
}


def table(comparison: Mapping[str, Any], headings: Sequence[str]) -> list[list[str]]:
    """A row of headings and one for each measure. `headings` name the models."""
    is_paired = "verdict" in comparison
    rows = [["", *headings, *(("Difference (95% interval)", "") if is_paired else ("95% interval",))]]
    for name, measure in comparison["measures"].items():
        scale, digits, unit = (100, 1, "%") if "counts" in measure else (1, 3, "")
        row = [_TITLES[name], *(_value(measure, model) for model in range(len(headings)))]
        found = measure["difference"] if is_paired else measure["values"][0]
        value, low, high = (f"{scale * found[key]:{'+' * is_paired}z.{digits}f}" for key in ("value", "low", "high"))
        if math.isnan(found["value"]):
            rows.append([*row, *[""] * (1 + is_paired)])
        elif is_paired:
            # An interval from 0 to 0 would claim a certainty that no number of cases gives.
            is_same = found["low"] == found["high"] == 0
            shown = "none in these cases" if is_same else f"{value}{unit and ' points'} ({low} to {high})"
            rows.append([*row, shown, measure["verdict"]])
        else:
            rows.append([*row, f"{low}{unit} to {high}{unit}"])
    return rows


def conclusion(comparison: Mapping[str, Any], first: str, second: str) -> str:
    """What the comparison shows of the `second` model. The names must fit in the middle of a sentence."""
    measures = comparison["measures"]
    better, worse = (
        _listed([_TITLES[name].lower() for name, measure in measures.items() if measure["verdict"] == verdict])
        for verdict in ("better", "worse")
    )
    text = {
        "better": f"{second} is better than {first} in {better}.",
        "worse": f"{second} is worse than {first} in {worse}.",
        "mixed": f"The result is mixed: {second} is better than {first} in {better}"
        + (f", and worse in {worse}." if worse else "."),
        "no better": f"{second} is no better than {first} on these cases: chance could explain any difference.",
        "too few cases": f"There are too few cases to tell whether {second} is better than {first}.",
    }[comparison["verdict"]]
    missed = measures["missed_cancers"]
    if not missed["cases"]:
        text += " No case has cancer, so nothing is known of missed cancers."
    elif missed["difference"]["value"] > 0:
        text += f" It misses more cancer: {missed['counts'][1]:,} against {missed['counts'][0]:,}."
    return text[0].upper() + text[1:]


def _value(measure: Mapping[str, Any], model: int) -> str:
    if math.isnan(value := measure["values"][model]["value"]):
        return "none"
    if "counts" in measure:
        return f"{measure['counts'][model]:,} of {measure['of'][model]:,} ({value:.1%})"
    return f"{value:z.3f}"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
