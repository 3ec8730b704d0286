"""Which shapes of the depthwise convolution go to the Pallas kernel on a device.

A kernel is used only after it has matched XLA's result and beaten its time there. The trial runs in a process
of its own, because a kernel that faults leaves a process without its GPU.
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import jax

_TRIAL_SECONDS = 300
_CLEAR_GAIN = 0.95


class Case(NamedTuple):
    side: int
    channels: int
    size: int
    dtype: str
    relu: bool

    @property
    def has_kernel(self) -> bool:
        return self.channels >= 128 and self.channels % 8 == 0


class Verdict(NamedTuple):
    matches: bool = False
    xla_seconds: float = 0.0
    kernel_seconds: float = 0.0
    error: str = ""

    @property
    def is_win(self) -> bool:
        return self.matches and self.kernel_seconds < _CLEAR_GAIN * self.xla_seconds


def run_trials(cases: Collection[Case]) -> list[Verdict]:
    command = [sys.executable, "-P", "-m", "gleason_kernels.gpu.trial", json.dumps(list(cases))]
    # The calling process holds most of the device's memory.
    environment = os.environ | {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
    }
    try:
        printed = subprocess.run(command, env=environment, capture_output=True, timeout=_TRIAL_SECONDS).stdout
    except subprocess.TimeoutExpired as error:
        printed = error.stdout or b""
    verdicts = [Verdict(**json.loads(line)) for line in printed.splitlines() if line.startswith(b'{"matches"')]
    return verdicts + [Verdict(error="The trial crashed or hung.")] * (len(cases) - len(verdicts))


def winning_cases(cases: Collection[Case], device: jax.Device, cache: Path) -> frozenset[Case]:
    """Each verdict is kept in `cache`, for this kind of device and these versions of JAX and of the kernel."""
    tried_with = device.device_kind, jax.__version__, Path(__file__).with_name("depthwise.py").read_bytes()
    paths = {
        case: cache / f"kernel-{hashlib.sha256(repr((case, tried_with)).encode()).hexdigest()[:16]}.json"
        for case in sorted(cases)
        if case.has_kernel
    }
    verdicts = {}
    for case, path in paths.items():
        with contextlib.suppress(OSError, ValueError):
            verdicts[case] = Verdict(**json.loads(path.read_bytes()))
    if untried := [case for case in paths if case not in verdicts]:
        for case, verdict in zip(untried, run_trials(untried), strict=True):
            verdicts[case] = verdict
            with contextlib.suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
                paths[case].write_text(json.dumps(verdict._asdict()))
    return frozenset(case for case, verdict in verdicts.items() if verdict.is_win)
