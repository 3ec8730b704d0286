"""`gleason-jax search`, which `python -m experiments.search` runs too."""

import math
from itertools import groupby
from pathlib import Path
from string import digits
from typing import Annotated, Literal

import typer

from gleason_jax.api.arguments import as_locations
from gleason_jax.cli import console
from gleason_jax.cli.learning_options import (
    Cache,
    CheckpointEvery,
    KeepWeak,
    Labels,
    MaskScheme,
    Mpp,
    Out,
    Without,
    Workers,
    data_options,
    given,
    open_workspace,
    option,
)
from gleason_jax.cli.summaries import print_table


def search(
    data: Annotated[list[str] | None, typer.Argument(help="What train takes. Default: generated data.")] = None,
    out: Out = Path("runs/search"),
    mpp: Mpp = None,
    mask_scheme: MaskScheme = None,
    labels: Labels = None,
    without: Without = None,
    keep_weak: KeepWeak = False,
    cache: Cache = None,
    preset: Annotated[
        Literal["tiny", "small", "paper"] | None, option("Search", "Default: small with data, and tiny without.")
    ] = None,
    settings: Annotated[Path | None, option("Search", "A JSON or TOML file of changes to the preset.")] = None,
    width: Annotated[float | None, option("Search", "Multiplies every layer's channels.")] = None,
    steps: Annotated[int | None, option("Search", "Steps of the whole search.", min=1)] = None,
    batch: Annotated[int | None, option("Search", "Sheets a step, over all devices.", min=1)] = None,
    seed: Annotated[int | None, option("Search", "Of the weights, the samples and the batches.")] = None,
    slides_per_hour: Annotated[
        float | None, option("Search", "Find the best network of this speed on this device.")
    ] = None,
    members: Annotated[int | None, option("Search", "Networks in the ensemble that the speed is for.", min=1)] = None,
    random: Annotated[
        int | None, option("Search", "The baseline: this many random networks share the steps.", min=1)
    ] = None,
    checkpoint_every: CheckpointEvery = 200,
    workers: Workers = None,
) -> None:
    """Search the 15,925,248 Xception architectures. The default --out is runs/search.

    Example: gleason-jax search annotated-slides.csv --out runs/search
    """
    with open_workspace(out, cache, checkpoint_every, workers, without=without, keep_weak=keep_weak) as workspace:
        import jax

        from gleason_jax.search import outputs, run
        from gleason_jax.search.settings import PRESETS
        from gleason_jax.training.recipe import read_settings

        chosen = PRESETS[preset or ("small" if data else "tiny")].changed(read_settings(settings) if settings else {})
        changes = given(
            width=width, seed=seed, slides_per_hour=slides_per_hour, members=members, random_candidates=random
        )
        batch = batch or math.ceil(chosen.stage.batch / jax.device_count()) * jax.device_count()
        chosen = chosen.changed(changes | {"stage": given(steps=steps, batch=batch)})
        report = run.search(as_locations(data or ()), workspace, chosen, data_options(mpp, mask_scheme, labels))
    console.out.print(f"The winner has {outputs.summarize(report)}.")
    flows = groupby(report["kernels"].items(), lambda decision: decision[0].rstrip(digits))
    rows = [[flow, " ".join(str(size or "skip") for _, size in modules)] for flow, modules in flows]
    print_table([["Modules", "Kernel sizes"], *rows])
    console.out.print(
        console.printable(f"It is in {out / 'architecture.json'}. Train it with --recipe {out / 'recipe.json'}")
    )
    if not data:
        console.out.print("The data was generated, so this winner says nothing about tissue.", style="yellow")
