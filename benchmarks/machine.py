"""The hardware and versions that a figure belongs to."""

import json
import platform
import re
import resource
import sys
from importlib import metadata
from pathlib import Path

import jax
import psutil

from gleason_jax.common.threads import usable_cores

_PACKAGES = ("jax", "flax", "onnxruntime", "openvino", "openslide-bin", "numba", "torch", "wsinfer")


def describe_machine() -> dict[str, object]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    installed = {found.name: found.version for found in metadata.distributions()}
    return {
        "processor": named[1] if named else platform.processor(),
        "cores": usable_cores(),
        "device": jax.local_devices()[0].device_kind,
        "python": platform.python_version(),
        **{name: installed[name] for name in _PACKAGES if name in installed},
    }


def peak_memory_gb() -> float:
    """The most that this process has held so far, and what its readers hold now."""
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (own + sum(reader.memory_info().rss for reader in psutil.Process().children())) / 1e9


def show(result: dict) -> None:
    print(json.dumps({"machine": describe_machine(), **result}, indent=2), flush=True)
