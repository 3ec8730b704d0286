"""Slides per hour from file to grade, beside the fastest per-window peer pipeline.

    python -m benchmarks.throughput --json throughput.json

Needs the `benchmarks` extra. On two cores it takes about ten minutes, nearly all of it the peer's. On a GPU the
peer is PyTorch, which must be installed.
"""

import json
import statistics
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer
from matplotlib.figure import Figure

from benchmarks.biopsies import DISTINCT_SLIDES, generate_biopsies, real_texture
from benchmarks.machine import describe_machine, peak_memory_gb
from benchmarks.random_model import save_random_model
from benchmarks.timing import alone
from gleason_jax.cli import console
from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import Precision
from gleason_jax.inference.engine import Engine
from gleason_jax.models.folder import load_model
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.pipeline.job import Job, run_job
from gleason_jax.pipeline.worker import Worker
from gleason_jax.slides.requests import SlideRequest, collect_requests
from gleason_jax.slides.synthetic import STANDARD_AREA_MM2

_QUICK_AREA_MM2 = 3.0


@dataclass(frozen=True)
class Workload:
    requests: list[SlideRequest]
    model: Path
    precision: Precision | None
    repeats: int


def main(
    slides: Annotated[list[Path] | None, typer.Argument(help="Your slides. Default: generated biopsies.")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write every figure here.")] = None,
    quick: Annotated[bool, typer.Option(help="Generate a 3 mm² core in place of the standard 12 mm².")] = False,
    count: Annotated[int, typer.Option(min=1, help="How many biopsies to generate.")] = 1,
    texture: Annotated[Path | None, typer.Option(help="Fill the generated biopsies with this slide's tissue.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw where the time goes to this PNG.")] = None,
    members: Annotated[int, typer.Option(min=1, help="Networks in the ensemble.")] = 1,
    width: Annotated[float, typer.Option(min=0.01, max=4, help="Width of the Xception.")] = 1.0,
    model: Annotated[Path | None, typer.Option(help="Time this model in place of a random Xception.")] = None,
    mpp: Annotated[float | None, typer.Option(help="As for gleason-jax grade.")] = None,
    precision: Precision | None = None,
    repeats: Annotated[int, typer.Option(min=1, help="Timed runs of gleason-jax; the median counts.")] = 3,
    peers: Annotated[bool, typer.Option(help="Also check and time the peers.")] = True,
) -> None:
    """Measure slides per hour from file to grade."""
    with console.reporting_errors(), tempfile.TemporaryDirectory() as scratch:
        area_mm2 = _QUICK_AREA_MM2 if quick else STANDARD_AREA_MM2
        tissue = real_texture(collect_requests([texture], mpp)[0]) if texture else None
        requests = collect_requests(slides or generate_biopsies(Path(scratch), count, area_mm2, tissue), mpp)
        if model is None:
            model = Path(scratch, "model")
            alone(save_random_model, model, Architecture(width=width), members, requests[0])
        workload = Workload(requests, model, precision, repeats)
        result: dict[str, Any] = {
            "slides": len(requests),
            "synthetic": not slides,
            "real_texture": bool(texture and not slides),
        }
        distinct = workload if slides else replace(workload, requests=requests[:DISTINCT_SLIDES])
        peer = alone(_measure_peer, distinct, 8 if quick else 24) if peers else None
        result |= alone(_measure_engine, workload)
        if peer:
            result |= {"peer": peer, "ratio_vs_fastest_peer": result["slides_per_hour"] / peer["slides_per_hour"]}
        _report(result)
        if plot:
            _draw_stages(result).savefig(plot, dpi=110)
        if json_file:
            json_file.parent.mkdir(parents=True, exist_ok=True)
            json_file.write_text(json.dumps(result, indent=2) + "\n")


def _measure_peer(workload: Workload, probe_cells: int) -> dict[str, object]:
    from benchmarks import comparison

    model = load_model(workload.model)
    reference = comparison.window_reference(model, workload.requests[0])
    peer, tried = comparison.fastest_peer(model, reference, probe_cells)
    console.err.print(f"All peers match the window context. Timing the fastest: {peer.name}.")
    seconds = comparison.time_peer(peer, model, workload.requests)
    return {
        "name": peer.name,
        "seconds": seconds,
        "slides_per_hour": 3600 * len(workload.requests) / seconds,
        "tried": tried,
    }


def _measure_engine(workload: Workload) -> dict[str, object]:
    engine = Engine(load_model(workload.model), "tissue", workload.precision)
    # The compile time reported is a first run's, whatever the cache holds.
    jax.config.update("jax_enable_compilation_cache", False)
    with tempfile.TemporaryDirectory() as scratch:
        first, *runs = (
            run_job(Job(engine.model, workload.requests, Path(scratch, str(n))), Worker(engine))
            for n in range(1 + workload.repeats)
        )
        if ungraded := [result for result in first.slides if result.status != "graded"]:
            raise UsageError(f"{ungraded[0].slide} is not graded: {ungraded[0].message}")
        heatmaps = (np.load(Path(scratch, "0", result.heatmap))["probabilities"] for result in first.slides)
        cells = sum(int(np.isfinite(heatmap[..., 0]).sum()) for heatmap in heatmaps)
    seconds = statistics.median_high(run.seconds for run in runs)
    settings = engine.model.settings
    return {
        "machine": describe_machine(),
        "model": {
            "name": settings.name,
            "width": settings.xception.width,
            "members": len(engine.model.members),
            "mpp": settings.mpp,
        },
        "precision": engine.precision,
        "cells": cells,
        "tissue_mm2": sum(result.tissue_mm2 or 0 for result in first.slides),
        "seconds": seconds,
        "all_seconds": [run.seconds for run in runs],
        "slides_per_hour": 3600 * len(first.slides) / seconds,
        "stage_seconds": next(run.stage_seconds for run in runs if run.seconds == seconds),
        "compile_seconds": first.compile_seconds,
        "peak_memory_gb": peak_memory_gb(),
        "peak_device_memory_gb": (engine.devices[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 1e9,
    }


def _report(result: dict[str, Any]) -> None:
    show = console.out.print
    for topic in ("machine", "model"):
        show(f"{topic.title()}: " + ", ".join(f"{name} {value}" for name, value in result[topic].items()))
    kind = ("synthetic" if result["synthetic"] else "given") + (" with real texture" if result["real_texture"] else "")
    show(f"Slides: {result['slides']} {kind}, {result['tissue_mm2']:.1f} mm² of tissue, {result['cells']:,} cells")
    speed = f"{result['slides_per_hour']:,.0f} slides an hour ({result['seconds']:.2f} s)"
    show(f"gleason-jax, {result['precision']}: {speed}")
    show("  stages, which overlap: " + ", ".join(f"{name} {s:.2f} s" for name, s in result["stage_seconds"].items()))
    show(f"  compiling, not counted: {result['compile_seconds']:.1f} s; peak memory: {result['peak_memory_gb']:.2f} GB")
    if peer := result.get("peer"):
        show(f"Fastest peer, {peer['name']}: {peer['slides_per_hour']:,.1f} slides an hour ({peer['seconds']:.1f} s)")
        for tried in peer["tried"]:
            show(f"  on a sample, {tried['peer']}: {tried['ms_per_cell']:.0f} ms a cell")
        show(f"Ratio: {result['ratio_vs_fastest_peer']:.1f} times (the peer's context is window; ours is tissue).")


def _draw_stages(result: dict[str, Any]) -> Figure:
    seconds = {**result["stage_seconds"], "from file to grade": result["seconds"]}
    figure = Figure((7, 2.6), layout="constrained")
    axes = figure.subplots()
    colors = ["C0"] * len(result["stage_seconds"]) + ["C1"]
    bars = axes.barh(list(seconds), [1000 * time / result["slides"] for time in seconds.values()], color=colors)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    title = "Width {width:g}, networks: {members}".format_map(result["model"]) + f", {result['precision']}"
    axes.set(xlabel="ms a slide. Stages overlap, and each is summed over its threads.", title=title)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    return figure


if __name__ == "__main__":
    typer.run(main)
