"""What suits a device: precision, batch shapes, and where compiled code is kept."""

import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from gleason_jax.errors import UsageError
from gleason_jax.threads import usable_cores
from gleason_jax.vocabulary import Precision, TrainingPrecision

# Tuning Triton's matrix products for every layer's shape takes most of a GPU's compile time; cuBLAS needs none.
COMPILER_OPTIONS = {"xla_gpu_enable_triton_gemm": False}

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "NVIDIA_VISIBLE_DEVICES")
_NO_GPU = ("", "-1", "none", "void", "nodevfiles")


@dataclass(frozen=True)
class Limits:
    """How work is cut up for a device. No field changes the result."""

    # For the activations of one batch.
    memory_bytes: int
    # Activation pixels that go through a stage together; `None` for the whole batch.
    group_px: int | None
    # Small slides share a batch up to this many cells.
    shared_cells: int
    # Batch sizes to compile for each doubling of the cell count.
    buckets_per_doubling: int
    smallest_bucket: int
    windows_at_once: int

    def bucket(self, cells: int) -> int:
        """With four buckets a doubling, 814 cells are padded to 896."""
        step = max(self.smallest_bucket, (1 << (cells - 1).bit_length()) // (2 * self.buckets_per_doubling))
        return -(-cells // step) * step


def check_allocated_gpus() -> None:
    """A job that was given a GPU must not spend its allocation on the CPU. `JAX_PLATFORMS=cpu` asks for that."""
    given = [name for name in _GPU_VARIABLES if os.environ.get(name, "").lower() not in _NO_GPU]
    # Container images set this one whether or not a GPU is passed in.
    given = [name for name in given if name != "NVIDIA_VISIBLE_DEVICES" or Path("/dev/nvidiactl").exists()]
    if given and jax.config.values["jax_platforms"] != "cpu" and jax.default_backend() == "cpu":
        raise UsageError(
            f"A GPU was allocated ({given[0]}={os.environ[given[0]]}), but JAX cannot see it. Install the 'cuda' extra "
            "and check the driver with nvidia-smi, or set JAX_PLATFORMS=cpu to use the CPU."
        )


def device_limits(device: jax.Device) -> Limits:
    if device.platform == "cpu":
        # Groups stay in cache, and padded groups are skipped, so few buckets are needed.
        return Limits(
            1_900_000_000, 2048 * usable_cores(), 256, buckets_per_doubling=1, smallest_bucket=128, windows_at_once=4
        )
    memory = (device.memory_stats() or {}).get("bytes_limit", 8_000_000_000)
    return Limits(memory // 3, None, 2048, buckets_per_doubling=8, smallest_bucket=128, windows_at_once=64)


def fastest_precision(device: jax.Device) -> Precision:
    """For grading. Decided by rule, so that runs repeat."""
    if device.platform == "cpu":
        if {"avx512_vnni", "avx_vnni"} & set(_cpu_features()):
            return "int8"
        return "int16" if "avx2" in _cpu_features() else "float32"
    return training_precision(device)


def bits_of(precision: Precision) -> int:
    return 8 * np.dtype(precision).itemsize


def training_precision(device: jax.Device) -> TrainingPrecision:
    """bfloat16 where the hardware has it and XLA uses that."""
    if device.platform == "cpu":
        is_native = "avx512_bf16" in _cpu_features() and jax.__version_info__ >= (0, 12)
    else:
        is_native = float(getattr(device, "compute_capability", "8.0")) >= 8
    return "bfloat16" if is_native else "float32"


def cache_folder() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # Cluster nodes share a home folder but not an instruction set.
    return root / "gleason-jax" / hashlib.sha256(" ".join(_cpu_features()).encode()).hexdigest()[:8]


def enable_compilation_cache() -> None:
    """Keeps compiled networks between runs, unless the user has chosen a cache for JAX."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    jax.config.update("jax_compilation_cache_dir", str(cache_folder()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def _cpu_features() -> list[str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split() for line in lines if line.startswith(("flags", "Features"))), [])
