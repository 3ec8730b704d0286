"""The network on an NVIDIA GPU, with each Pallas kernel that has won its trial there."""

from dataclasses import replace

import jax

from gleason_jax.inference.backends import Backend
from gleason_jax.inference.backends.xla import XlaBackend, kernel_cases
from gleason_jax.inference.devices import cache_folder
from gleason_kernels.gpu.choice import winning_cases


def with_kernels(plain: XlaBackend, block_px: int, device: jax.Device) -> Backend:
    cases = kernel_cases(plain.architecture, block_px, plain.dtype)
    return replace(plain, kernels=winning_cases(cases, device, cache_folder()))
