"""The evaluation report's figures, as data URLs."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from gleason_jax.reports.html import format_interval

_BLUE, _ORANGE = "#0072b2", "#d55e00"


def plot_roc(curves: Mapping[str, Any]) -> str:
    figure = Figure(figsize=(3.5 * len(curves), 3.6), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
        axes.plot(curve["false_positive_rate"], curve["true_positive_rate"], color=_BLUE)
        axes.set(title=name, xlabel="1 - specificity", ylabel="sensitivity", aspect="equal")
        counts = "{positives:,} against {negatives:,} slides".format(**curve)
        axes.text(0.97, 0.05, f"{counts}\nAUC {format_interval(curve['auc'])}", ha="right")
    return _data_url(figure)


def plot_thresholds(sweeps: Mapping[str, Any]) -> str:
    figure = Figure(figsize=(11, 3), layout="constrained")
    panels = figure.subplots(1, len(sweeps), sharey=True)
    for axes, (name, sweep) in zip(panels, sweeps.items(), strict=True):
        for key, label, color in (("agreement", "all slides", _BLUE), ("tumor_agreement", "tumor slides", _ORANGE)):
            axes.plot(
                *np.transpose([(point["threshold"], point[key]) for point in sweep["points"]]),
                ".-",
                color=color,
                label=label,
            )
        axes.axvline(sweep["model"], color="0.5", linestyle=":", label="the model's own")
        axes.set(xlabel=name.replace("_", " ").replace("gp", "GP"))
    panels[0].set(ylabel="agreement")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return _data_url(figure)


def plot_readers(readers: Mapping[str, Any]) -> str:
    figure = Figure(figsize=(9, 1.3 + 0.36 * len(readers)), layout="constrained")
    panels, places = figure.subplots(1, 2, sharey=True), np.arange(len(readers))
    for axes, key, title in zip(panels, ("agreement", "tumor_agreement"), ("all slides", "tumor slides"), strict=True):
        for kind, label, color, shift in (
            ("reader_vs_reference", "the reader", _ORANGE, -0.14),
            ("model_vs_reference", "the model, on the reader's slides", _BLUE, 0.14),
        ):
            value, low, high = np.transpose([list(own[kind][key].values()) for own in readers.values()])
            axes.hlines(places + shift, low, high, color)
            axes.plot(value, places + shift, "o", color=color, label=label)
        axes.set(xlabel=f"agreement with the reference, {title}")
    names = ["".join(sign if sign.isprintable() else " " for sign in name[:30]) for name in readers]
    panels[0].set_yticks(places, names, parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return _data_url(figure)


def _data_url(figure: Figure) -> str:
    # Text stays text, since a browser has fonts for every script and matplotlib has not.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
