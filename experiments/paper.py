"""The pipeline of Nagpal et al. 2020: pre-training, three refinement folds, nine members, the SVM.

    python -m experiments.paper biopsies.csv --pretraining-data prostatectomies.csv --out runs/paper

At full scale this is 1.4 million steps of full-width Xception, which is days of GPU time; it has not
been run. `--small` keeps every stage and eTable 8's optimizers but shrinks the network and the lengths,
and ends in under ten minutes on two cores. It shows that the pipeline works, and its model is of no use.
"""

from pathlib import Path
from typing import Annotated

import typer

from gleason_jax.cli import console
from gleason_jax.networks.xception.architecture import SKIP
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.presets import PAPER
from gleason_jax.training.recipe import read_settings
from gleason_jax.training.system import train
from gleason_jax.training.workspace import Workspace

SMALL_PAPER = PAPER.with_stages(steps=40, batch=4).changed(
    {"architecture": {"kernels": (3, 3, 3, 3, *[SKIP] * 7, 3, 3), "width": 0.0625}, "mpp": 2.0, "composites": 300}
)


def main(
    data: list[Path],
    out: Annotated[Path, typer.Option()],
    pretraining_data: list[Path] | None = None,
    architecture: Annotated[
        Path | None, typer.Option(help="The paper's winner is unpublished. Default: Xception.")
    ] = None,
    mask_scheme: str | None = None,
    small: bool = False,
) -> None:
    """Run the paper's pipeline on your data."""
    with console.reporting_errors(), console.task_progress() as on_progress:
        recipe = (SMALL_PAPER if small else PAPER).changed(
            {"architecture": read_settings(architecture) if architecture else {}}
        )
        workspace, options = Workspace(out, on_progress=on_progress), DataOptions(mask_scheme=mask_scheme)
        train(data, workspace, recipe, options, pretraining_data=pretraining_data or ())
    console.out.print(f"The model is in {out}.")


if __name__ == "__main__":
    typer.run(main)
