"""The CPU kernels serve only where they match XLA, and fail cleanly."""

import ctypes
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gleason_kernels
from gleason_jax import UsageError
from gleason_jax.cli import diagnose
from gleason_jax.inference.backends.xla import XlaBackend
from gleason_jax.inference.engine import Engine
from gleason_jax.inference.folded_densenet import FoldedDenseNet
from gleason_jax.models.folder import load_any_model, load_model
from gleason_kernels.cpu import verdict
from gleason_kernels.cpu.verdict import Verdict, run_trial, verdict_on

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they are for the CPU")

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def new_start(tmp_path, monkeypatch):
    """An empty cache folder, and a function that forgets what the process knows."""
    monkeypatch.setattr("gleason_kernels.trying.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(verdict, "_announced_verdict", functools.cache(verdict._announced_verdict.__wrapped__))
    return verdict._announced_verdict.cache_clear


@pytest.fixture
def trials(new_start, monkeypatch):
    """The verdicts that the next trials give. One more trial than these is an error."""
    waiting = []
    monkeypatch.setattr(verdict, "_verdict_of_process", lambda _kernels: waiting.pop(0))
    return waiting


def calls_a_kernel(function, *arguments):
    return "gleason_kernels" in jax.jit(function).lower(*arguments).as_text()


def depthwise_gradient(x):
    return jax.grad(lambda x: gleason_kernels.padded_depthwise(x, jnp.ones((3, 3, 8))).sum())(x)


def run_python(code, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    return subprocess.run([sys.executable, "-P", "-c", code], env=environment, capture_output=True, text=True)


def test_sound_kernels_match_and_are_used():
    assert verdict_on("fused") == verdict_on("depthwise") == Verdict("match")
    assert not isinstance(Engine(load_model(RELEASED / "model")).backend, XlaBackend)
    assert calls_a_kernel(lambda x: depthwise_gradient(x), jnp.ones((1, 4, 4, 8)))


def test_a_kernel_with_a_changed_constant_is_caught_although_the_sound_one_has_passed(tmp_path):
    assert verdict_on("fused").is_usable
    copy = tmp_path / "gleason_kernels"
    shutil.copytree(Path(gleason_kernels.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    source = (copy / "cpu" / "fused.py").read_text()
    (copy / "cpu" / "fused.py").write_text(source.replace("np.float32(255 - ", "np.float32(254 - "))
    done = run_python(
        "from gleason_kernels.cpu.verdict import verdict_on; print(verdict_on('fused').outcome)",
        PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]),
    )
    assert done.stdout.strip() == "differ" and "image layer" in done.stderr


@pytest.mark.parametrize("outcome", ["match", "differ"])
def test_a_verdict_serves_later_starts_until_something_changes(trials, new_start, monkeypatch, tmp_path, outcome):
    def starts_with_a_trial():
        trials[:] = [Verdict(outcome)]
        new_start()
        assert verdict_on("fused").outcome == outcome
        return not trials

    assert starts_with_a_trial() and not starts_with_a_trial()
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert starts_with_a_trial() and not starts_with_a_trial()
    (tmp_path / "jax-99.dist-info").mkdir()
    (tmp_path / "jax-99.dist-info" / "METADATA").write_text("Name: jax\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert starts_with_a_trial() and not starts_with_a_trial()
    for stored in tmp_path.glob("*.json"):
        stored.write_bytes(stored.read_bytes()[:5])
    assert starts_with_a_trial() and not starts_with_a_trial()


def test_a_crashed_trial_is_survived_and_made_again_at_the_next_start(new_start, monkeypatch, tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\nkill -KILL $$\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    assert "crashed" in verdict_on("fused").reason
    python.write_text("#!/bin/sh\necho '[\"match\"]'\n")
    new_start()
    assert verdict_on("fused").is_usable


def test_doctors_trial_replaces_the_stored_verdict(trials, new_start):
    trials += [Verdict("match"), Verdict("differ", "Wrong.")]
    assert verdict_on("fused").is_usable and not run_trial("fused").is_usable
    new_start()
    assert not verdict_on("fused").is_usable


@pytest.mark.parametrize("cause", ["differ", "switch"])
def test_without_kernels_everything_runs_on_xla(trials, monkeypatch, caplog, cause):
    if cause == "switch":
        monkeypatch.setenv("GLEASON_JAX_KERNELS", "off")
    else:
        trials += [Verdict("differ", "They are wrong.")] * 2
    model = load_model(RELEASED / "model")
    engine = Engine(model)
    assert isinstance(engine.backend, XlaBackend) and engine.precision == "float32"
    assert caplog.text.count("They are wrong.") == (cause == "differ")
    network = FoldedDenseNet(load_any_model(RELEASED / "classifier" / "model").weights)
    assert network.precision == "float32" and not any(hasattr(layer, "packed") for layer in network._layers.values())
    assert not calls_a_kernel(lambda x: depthwise_gradient(x), jnp.ones((1, 4, 4, 8)))
    with pytest.raises(UsageError, match="int8 needs the CPU kernels"):
        Engine(model, precision="int8")


def test_kernels_that_numba_will_not_compile_are_not_used(new_start, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert Engine(load_model(RELEASED / "model")).precision == "float32"
    assert "NUMBA_DISABLE_JIT" in verdict_on("fused").reason


def test_doctor_fails_when_the_kernels_differ(trials):
    trials += [Verdict("match"), Verdict("differ", "They are wrong.")]
    assert not diagnose._report("CPU kernels", diagnose._try_cpu_kernels)


def test_memory_that_cannot_be_had_is_an_error_and_not_a_crash():
    from gleason_kernels.cpu.depthwise import _convolve

    x, taps = jnp.ones((4, 4, 4, 8)), jnp.ones((3, 3, 8))
    with pytest.raises(jax.errors.JaxRuntimeError, match="Out of memory in a CPU kernel"):
        np.asarray(
            _convolve(jax.ShapeDtypeStruct(x.shape, x.dtype), x, taps, items=4, scratch_bytes=2**60, settings=[4])
        )


@pytest.mark.parametrize(
    ("struct", "word", "value"),
    [
        ("frame", 0, 160),
        ("frame", 5, 48),
        ("frame", 10, 48),
        ("frame", 15, 40),
        ("api", 0, 144),
        ("api", 4, 1),
        ("buffer", 0, 40),
    ],
)
def test_structs_of_another_layout_are_refused(struct, word, value):
    from gleason_kernels.cpu import ffi

    # It stands for XLA_FFI_Error_Create, and gives the error's code as the error.
    create_error = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))(lambda request: request[3])
    structs = {name: np.zeros(24, np.int64) for name in ("frame", "api", "buffer", "results")}
    frame, api, buffer, results = structs.values()
    api[[0, 6]] = 192, ctypes.cast(create_error, ctypes.c_void_p).value
    buffer[0], results[0] = 48, buffer.ctypes.data
    frame[[0, 2, 5, 10, 14, 15]] = 168, api.ctypes.data, 40, 40, results.ctypes.data, 48
    assert has_known_layout()(frame.ctypes.data)
    structs[struct][word] = value
    assert ffi._handle.ctypes(frame.ctypes.data) == ffi._FAILED_PRECONDITION


@functools.cache
def has_known_layout():
    import numba

    from gleason_kernels.cpu.ffi import _has_known_layout

    return numba.njit(lambda frame: _has_known_layout(frame))


def test_a_system_without_madvise_and_sched_yield_is_not_asked_for_them(tmp_path):
    code = """
import mmap, os
vars(mmap).pop("MADV_HUGEPAGE", None), vars(os).pop("sched_yield", None)
from gleason_kernels.cpu import ffi
print([name for name in ("calloc", "madvise", "sched_yield") if f"@{name}(" in ffi._handle.inspect_llvm()])
"""
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).stdout.strip() == "['calloc']"


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_numbas_cache_is_repaired_when_cut_off(tmp_path, monkeypatch, ending):
    import numba

    from gleason_kernels.cpu.pointers import c_function

    def compiled():
        return c_function("int64(int64)", lambda x: x + 1)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled()
    (stored,) = tmp_path.rglob(f"*.{ending}")
    stored.write_bytes(stored.read_bytes()[:100])
    assert compiled().ctypes(1) == 2 and compiled().cache_hits == 1
