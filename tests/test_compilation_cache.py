import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from gleason_jax.inference import compilation_cache
from gleason_jax.inference.devices import enable_compilation_cache

SETTINGS = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")


@pytest.fixture
def start_and_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = {name: jax.config.values[name] for name in SETTINGS}

    def start():
        jax.config.update(SETTINGS[0], None)
        reset_cache()
        enable_compilation_cache()
        jax.config.update(SETTINGS[1], 0)
        assert jax.jit(lambda x: x * 3)(np.float32(2)) == 6
        (entry,) = tmp_path.rglob("*lambda*-cache")
        return entry

    yield start
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


@pytest.mark.filterwarnings("error:Error reading persistent")
@pytest.mark.parametrize("kept_bytes", [0, 200])
@pytest.mark.parametrize("sound_starts", [0, 1])
def test_an_entry_that_was_cut_off_is_written_again(start_and_compile, kept_bytes, sound_starts):
    entry = start_and_compile()
    for _ in range(sound_starts):
        start_and_compile()
    entry.write_bytes(entry.read_bytes()[:kept_bytes])
    assert compilation_cache._is_whole(start_and_compile().read_bytes())


def test_a_whole_entry_is_kept_and_checked_only_once(start_and_compile, monkeypatch):
    written = start_and_compile().stat().st_mtime_ns
    start_and_compile()
    monkeypatch.delattr(compilation_cache, "_is_whole")
    assert start_and_compile().stat().st_mtime_ns == written
