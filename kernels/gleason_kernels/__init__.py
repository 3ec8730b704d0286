"""Spatial operations on `[blocks, height, width, channels]` arrays.

Each has a plain statement in `gleason_kernels.reference` that the fast version is tested against.
"""

from gleason_kernels.convolution import convolve
from gleason_kernels.depthwise import depthwise, padded_depthwise
from gleason_kernels.halo import ABSENT, presence, with_border
from gleason_kernels.pooling import max_pool

__all__ = ["ABSENT", "convolve", "depthwise", "max_pool", "padded_depthwise", "presence", "with_border"]
