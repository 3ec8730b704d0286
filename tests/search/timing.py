"""A device whose speed is known, in place of the clock."""

import numpy as np

from gleason_jax.networks.xception.size import flops

READING_SECONDS = 0.05


def network_seconds(architecture, mpp=2):
    """Not quite what the table of costs assumes: each layer also has a fixed cost."""
    return flops(architecture, round(128 / mpp)) / 2e7 + 2e-4 * len(architecture.layers)


def timer(models, _on_progress):
    seconds = [len(m.members) * network_seconds(m.settings.xception, m.settings.mpp) for m in models]
    return np.c_[np.add(seconds, READING_SECONDS), seconds]


def slides_per_hour(architecture, mpp=2, members=1):
    return 3600 / (READING_SECONDS + members * network_seconds(architecture, mpp))
