"""Whether the CPU kernels may be used here: only after they have matched XLA's result.

The trial runs once for each machine and version, in a process of its own, because a kernel that is wrong can crash.
Nothing here imports Numba, which may be what is broken.
"""

import contextlib
import functools
import json
import logging
import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from gleason_kernels.machine import SWITCH, kernels_are_off
from gleason_kernels.trying import run_python, sources_hash, store_verdict, verdict_path

# Grading needs the first and training the second. Each is compiled only when it is needed.
Kernels = Literal["fused", "depthwise"]

_TRIAL_SECONDS = 900
_LIBRARIES = ("jax", "jaxlib", "numba", "llvmlite", "numpy")


class Verdict(NamedTuple):
    """How a trial of the kernels ended."""

    outcome: Literal["match", "differ", "unavailable"]
    # Unless they match: a sentence that says what is wrong.
    reason: str = ""

    @property
    def is_usable(self) -> bool:
        return self.outcome == "match"


_SWITCHED_OFF = Verdict("unavailable", f"{SWITCH} turns the kernels off.")


def verdict_on(kernels: Kernels) -> Verdict:
    """The stored verdict, or else a new trial's. Kernels that fail are announced once in a process."""
    return _SWITCHED_OFF if kernels_are_off() else _announced_verdict(kernels)


@functools.cache
def _announced_verdict(kernels: Kernels) -> Verdict:
    try:
        verdict = Verdict(*json.loads(_verdict_path(kernels).read_bytes()))
    except (OSError, TypeError, ValueError):
        verdict = run_trial(kernels)
    if not verdict.is_usable:
        logging.getLogger(__name__).warning("%s XLA's slower operations are used instead.", verdict.reason)
    return verdict


def run_trial(kernels: Kernels) -> Verdict:
    """Holds the kernels to XLA's result now, whatever is stored, and stores the verdict."""
    if kernels_are_off():
        return _SWITCHED_OFF
    verdict, path = _verdict_of_process(kernels), _verdict_path(kernels)
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)
    # A trial that did not finish may have lacked only memory or time, so it is made again at the next start.
    if verdict.outcome != "unavailable":
        store_verdict(path, verdict)
    return verdict


def _verdict_of_process(kernels: Kernels) -> Verdict:
    try:
        done = run_python("-m", "gleason_kernels.cpu.trial", kernels, seconds=_TRIAL_SECONDS, JAX_PLATFORMS="cpu")
    except (OSError, subprocess.TimeoutExpired) as error:
        return Verdict("unavailable", f"The CPU kernels' trial did not finish ({type(error).__name__}).")
    if done.returncode:
        return Verdict("unavailable", f"The CPU kernels' trial crashed with status {done.returncode}.")
    return Verdict(*json.loads(done.stdout.splitlines()[-1]))


def _verdict_path(kernels: Kernels) -> Path:
    return verdict_path(
        f"cpu-{kernels}",
        (platform.system(), platform.machine(), platform.python_version()),
        [[found.version for found in metadata.distributions(name=library)] for library in _LIBRARIES],
        sorted(setting for setting in os.environ.items() if setting[0].startswith("NUMBA_")),
        sources_hash(Path(__file__).parent),
    )
