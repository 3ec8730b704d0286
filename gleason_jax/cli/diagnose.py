"""`gleason-jax inspect` and `gleason-jax doctor`."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from gleason_jax.cli import console
from gleason_jax.cli.grade import FallbackMpp
from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.common.locations import locate

# What each codec is for, by the module that has it.
_CODECS = {
    "JPEG": ("simplejpeg", None),
    "JPEG 2000": ("imagecodecs", "JPEG2K"),
    "WebP": ("imagecodecs", "WEBP"),
    "LZW": ("imagecodecs", "LZW"),
    "Hamamatsu, MIRAX and other vendors": ("openslide", None),
    "DICOM": ("wsidicom", None),
}
# A GPU multiplies float32 with 10 bits.
_LOGIT_TOLERANCES = {"float32": 0.03, "int16": 0.03, "int8": 0.2, "bfloat16": 0.2}


def inspect(
    slide: Annotated[str, typer.Argument(help="A slide, its URL, or a folder that holds one.")],
    mpp: FallbackMpp = None,
    picture: Annotated[Path | None, typer.Option(help="A PNG to write. Default: a new temporary file.")] = None,
) -> None:
    """Show a slide's levels, pixel size and tissue, and draw the cells that would be graded.

    Example: gleason-jax inspect biopsy.svs --picture cells.png
    """
    from gleason_jax.slides.inspection import describe_levels, describe_tissue
    from gleason_jax.slides.readers import Readers
    from gleason_jax.slides.requests import collect_requests

    with console.reporting_errors():
        request, *others = collect_requests([locate(slide)], mpp)
        if others:
            raise UsageError(f"{locate(slide)} holds {1 + len(others)} slides. Name one.")
        if picture and picture.exists():
            raise UsageError(f"{picture} exists. Choose another --picture.")
        try:
            for line in Readers().call(describe_levels, request.path.absolute()):
                console.out.print(console.printable(line))
            for line in Readers().call(describe_tissue, request.absolute(), picture and picture.absolute()):
                console.out.print(console.printable(line))
        except SlideError as error:
            console.err.print(console.printable(f"This slide would fail: {error}"), style="red")
            raise typer.Exit(1) from error


def doctor() -> None:
    """Check the kernels, the devices and the codecs. Exits with 1 if something that grading needs is wrong.

    Example: gleason-jax doctor
    """
    from gleason_jax.common.installation import library_versions
    from gleason_jax.common.threads import usable_cores

    console.out.print(", ".join(f"{name} {version or 'missing'}" for name, version in library_versions().items()))
    console.out.print(f"Cores: {usable_cores()}")
    passed = [_report("CPU kernels", _try_cpu_kernels), _report("Devices", _try_network)]
    passed += [_report(name, _try_codec, *where) for name, where in _CODECS.items()]
    raise typer.Exit(0 if all(passed) else 1)


def _report(topic: str, check: Callable[..., str], *arguments: object) -> bool:
    try:
        console.out.print(console.printable(f"{topic}: {check(*arguments)}"))
    except Exception as error:  # Finding what is broken, in whatever way, is this command's job.
        console.out.print(console.printable(f"{topic}: FAILED. {error}"), style="red")
        return False
    return True


def _try_cpu_kernels() -> str:
    """Makes the trials anew, so that grading and training follow what is printed here."""
    import jax

    from gleason_kernels.cpu.verdict import run_trial

    if jax.default_backend() != "cpu":
        return "not needed with a GPU"
    verdicts = run_trial("fused"), run_trial("depthwise")
    faults = " ".join(dict.fromkeys(verdict.reason for verdict in verdicts if not verdict.is_usable))
    if any(verdict.outcome == "differ" for verdict in verdicts):
        raise ValueError(f"{faults} XLA's slower operations are used instead. Install gleason-jax again.")
    return f"not used, so the CPU is slower. {faults}" if faults else "they match XLA, for grading and for training"


def _try_network() -> str:
    """Runs the starter model as grading would on each device, and in XLA's plain float32 operations."""
    import numpy as np

    from gleason_jax.inference.backends.xla import XlaBackend
    from gleason_jax.inference.engine import Engine
    from gleason_jax.models.folder import load_model

    model = load_model()
    engine = Engine(model, "tissue")
    plain = XlaBackend(model.settings.xception, "float32", engine.devices[0].platform, engine.limits.group_px)
    (chunk,) = engine.plan(np.ones((2, 2), bool))
    coarse_px = model.settings.cell_px // 4
    pixels = (
        np.random.default_rng(0).integers(120, 250, (4, coarse_px, coarse_px, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    )
    # Logits, because probabilities near 0 or 1 would hide an error.
    expected = Engine(model, "tissue", "float32", backend=plain).outputs([chunk], [pixels])[0].logits
    # The engine takes its devices in turn.
    error = np.max([np.abs(engine.outputs([chunk], [pixels])[0].logits - expected) for _ in engine.devices])
    if not error < _LOGIT_TOLERANCES[engine.precision]:
        raise ValueError(f"In {engine.precision} the starter's logits are up to {error:.3f} off XLA's in float32.")
    kinds = f"{len(engine.devices)} × {engine.devices[0].device_kind}"
    return f"{kinds}; the starter runs in {engine.precision}, with logits within {error:.1g} of XLA's in float32"


def _try_codec(module: str, codec: str | None) -> str:
    loaded = importlib.import_module(module)
    if codec and not getattr(loaded, codec).available:
        raise ValueError(f"{module} was built without it.")
    return f"available through {module}"
