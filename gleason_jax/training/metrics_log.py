"""A stage's loss and speed over time, as lines of JSON and as curves."""

import time
from pathlib import Path

from gleason_jax.common import json_lines
from gleason_jax.common.files import replacing


class MetricsLog:
    """Opened at a step, it drops what an interrupted run wrote after that step."""

    def __init__(self, path: Path, step: int, is_writer: bool) -> None:
        self._path, self._is_writer = path, is_writer
        self._since, self._waited = time.perf_counter(), 0.0
        if is_writer:
            kept = [json_lines.encode(entry) for entry in read_metrics(path) if entry["step"] <= step]
            with replacing(path) as scratch:
                scratch.write_bytes(b"".join(kept))

    def add_wait(self, seconds: float) -> None:
        self._waited += seconds

    def add(self, step: int, loss: float) -> None:
        now = time.perf_counter()
        entry = {"step": step, "loss": loss, "seconds": now - self._since, "input_wait_seconds": self._waited}
        self._since, self._waited = now, 0.0
        if self._is_writer:
            json_lines.append(self._path, entry)


def read_metrics(path: Path) -> list[dict[str, float]]:
    return list(json_lines.read(path)) if path.exists() else []


def plot_curves(folder: Path) -> None:
    """Draws the loss of every stage under `folder` into its `curves.png`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for path in sorted(folder.glob("*/metrics.jsonl")):
        entries = read_metrics(path)
        axes.plot([e["step"] for e in entries], [e["loss"] for e in entries], label=path.parent.name, linewidth=1)
    axes.set(xlabel="step", ylabel="training loss")
    figure.legend(loc="outside right upper", fontsize="small")
    with replacing(folder / "curves.png") as scratch:
        figure.savefig(scratch, dpi=110)
