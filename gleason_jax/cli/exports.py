"""`gleason-jax export`."""

from pathlib import Path
from typing import Annotated

import typer

from gleason_jax.cli import console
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
