"""Which backend serves a device and a precision."""

import jax

from gleason_jax.errors import UsageError
from gleason_jax.inference.backends import Backend
from gleason_jax.inference.backends.xla import XlaBackend
from gleason_jax.inference.devices import bits_of
from gleason_jax.models.model import ModelSettings
from gleason_jax.vocabulary import Context, Precision


def choose_backend(
    settings: ModelSettings, context: Context, precision: Precision, device: jax.Device, group_px: int | None
) -> Backend:
    if device.platform == "cpu" and precision != "bfloat16" and group_px:
        from gleason_jax.inference.backends.cpu import CpuBackend

        return CpuBackend(settings.architecture, bits_of(precision), group_px)
    if precision.startswith("int"):
        raise UsageError(f"The precision {precision} is for CPUs. A GPU takes bfloat16 or float32.")
    plain = XlaBackend(settings.architecture, precision, device.platform, group_px)
    if device.platform == "gpu" and context == "tissue":
        from gleason_jax.inference.backends.gpu import with_kernels

        return with_kernels(plain, settings.cell_px, device)
    return plain
