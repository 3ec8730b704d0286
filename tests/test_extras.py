import importlib
import sys

import pytest

from gleason_jax import UsageError


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "gleason_jax.pipeline.cluster", raising=False)
    with pytest.raises(UsageError, match=r"A cluster needs ray, .* '\.\[ray\]'"):
        importlib.import_module("gleason_jax.pipeline.cluster")
