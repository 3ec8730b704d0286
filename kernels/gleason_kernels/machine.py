"""This machine: its instruction set, where results that hold only for it are kept, and whether kernels are wanted."""

import functools
import hashlib
import os
from pathlib import Path

SWITCH = "GLEASON_JAX_KERNELS"


def kernels_are_off() -> bool:
    """Whether `GLEASON_JAX_KERNELS=off` asks for plain XLA operations in place of every kernel."""
    return os.environ.get(SWITCH, "").strip().lower() in ("off", "0", "no", "false")


@functools.cache
def cpu_features() -> list[str]:
    """The CPU's extensions as Linux names them, such as `avx2`. Other systems give none."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split() for line in lines if line.startswith(("flags", "Features"))), [])


def cache_folder() -> Path:
    """The user's folder for compiled code and kernels' verdicts. It may not exist yet."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # Cluster nodes share a home folder but not an instruction set.
    return root / "gleason-jax" / hashlib.sha256(" ".join(cpu_features()).encode()).hexdigest()[:8]
