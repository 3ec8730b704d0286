"""What is installed."""

import functools
import platform
from importlib import metadata

from gleason_jax import __version__

_LIBRARIES = (
    *("jax", "jaxlib", "flax", "numba", "numpy", "pillow"),
    *("tifffile", "simplejpeg", "imagecodecs", "openslide-bin", "wsidicom", "ray"),
)


@functools.cache
def library_versions() -> dict[str, str | None]:
    """`None` for a library that is missing."""
    found = {name: next((d.version for d in metadata.distributions(name=name)), None) for name in _LIBRARIES}
    return {"gleason-jax": __version__, "python": platform.python_version(), **found}
