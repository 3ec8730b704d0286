"""`gleason-jax export` and `embed`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from gleason_jax.cli import console
from gleason_jax.cli.grade import (
    SLIDES_LISTED,
    FallbackMpp,
    Inputs,
    ModelFolder,
    PrecisionChoice,
    Resume,
    ShardChoice,
    Timeout,
)
from gleason_jax.common.vocabulary import NOT_A_DEVICE, Squares


def export(
    model: Annotated[Path, typer.Argument(help="A model folder, or starter.")],
    onnx: Annotated[Path | None, typer.Option(metavar="FILE", help="The ONNX file to write.")] = None,
    wsinfer: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model folder to write for WSInfer and QuPath.")
    ] = None,
    squares: Annotated[
        Squares,
        typer.Option(help="WSInfer shows each tile's most suspicious cell, or each cell if patches overlap."),
    ] = "tiles",
    colors_of: Annotated[
        str | None, typer.Option(metavar="SLIDE", help="Use this slide's glass and stain. Default: each image's own.")
    ] = None,
    mpp: Annotated[float | None, typer.Option(help="µm per pixel of that slide, if its own is missing.")] = None,
) -> None:
    """Write a model as an ONNX file, or as a model folder for WSInfer and QuPath.

    Example: gleason-jax export starter --onnx starter.onnx

    Example: gleason-jax export starter --wsinfer gleason-starter
    """
    import gleason_jax

    with console.reporting_errors():
        remarks = gleason_jax.export(model, onnx=onnx, wsinfer=wsinfer, squares=squares, colors_of=colors_of, mpp=mpp)
    console.out.print(console.printable(f"Wrote {' and '.join(str(path) for path in (onnx, wsinfer) if path)}."))
    for remark in (*remarks, NOT_A_DEVICE):
        console.out.print(console.printable(remark), style="yellow")


def embed(
    inputs: Inputs,
    out: Annotated[Path, typer.Option(help="Folder for the HDF5 files and their table.", show_default=False)],
    model: ModelFolder = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of a model: an encoder's hub name or folder.")
    ] = None,
    cell_px: Annotated[int | None, typer.Option(help="The pixels across a cell for an encoder. Default: 224.")] = None,
    mpp: FallbackMpp = None,
    precision: PrecisionChoice = None,
    resume: Resume = True,
    shard: ShardChoice = None,
    timeout: Timeout = 120,
) -> None:
    """Write each slide's cell features as HDF5, for CLAM and TRIDENT. Exits with 1 if any slide failed.

    Example: gleason-jax embed slides/ --out features

    Example: gleason-jax embed cases.csv --encoder facebook/dinov2-small --out features --shard 1/8
    """
    with console.reporting_errors(), console.stoppable():
        from gleason_jax import Embedder

        embedder = Embedder(model, encoder=encoder, cell_px=cell_px, precision=precision)
        with console.task_progress() as report:
            run = embedder.embed(
                inputs,
                out,
                mpp=mpp,
                on_progress=lambda done, total: report("Embedding", round(done, 6), total),
                resume=resume,
                shard=shard,
                timeout=timeout,
            )
    for slide in run.slides if len(run.slides) <= SLIDES_LISTED else run.failed[:SLIDES_LISTED]:
        style = {"embedded": None, "failed": "red"}.get(slide.status, "yellow")
        outcome = slide.file or f"{slide.status}. {slide.message}"
        console.out.print(console.printable(f"{slide.slide}: {outcome}"), style=style)
    tally = ", ".join(f"{count} {status}" for status, count in Counter(one.status for one in run.slides).items())
    kept = f" {run.kept} kept from earlier runs." * bool(run.kept)
    console.out.print(f"Slides: {tally or 'nothing to do'}. It took {run.seconds:.1f} s.{kept}")
    console.out.print(console.printable(f"Table: {run.table}"))
    for remark in (*run.remarks, f"{run.notice} {NOT_A_DEVICE}".strip()):
        console.out.print(console.printable(remark), style="yellow")
    raise typer.Exit(1 if run.failed else 0)
