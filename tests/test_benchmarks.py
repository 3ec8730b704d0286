"""That the benchmarks compare like with like. Nothing here asserts a speed."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gleason_jax.models.folder import load_model
from gleason_jax.slides.requests import SlideRequest

for package in ("onnxruntime", "openslide"):
    pytest.importorskip(package)

from benchmarks import biopsies, comparison, peers  # noqa: E402


def test_throughput_reports_its_figures(slide, tmp_path):
    pytest.importorskip("openvino")
    arguments = [slide, "--quick", "--width", "0.02", "--repeats", "1", "--json", tmp_path / "t.json"]
    subprocess.run([sys.executable, "-m", "benchmarks.throughput", *arguments], check=True)
    found = json.loads((tmp_path / "t.json").read_text())
    assert found["cells"] == 15
    assert found["ratio_vs_fastest_peer"] == pytest.approx(found["slides_per_hour"] / found["peer"]["slides_per_hour"])
    assert {tried["peer"].split()[0] for tried in found["peer"]["tried"]} == {"ONNX", "OpenVINO"}
    assert found["stage_seconds"].keys() == {"find tissue", "read", "network", "grade and write"}


def test_a_peer_that_computes_or_reads_something_else_is_caught(slide):
    model = load_model()
    reference, peer = comparison.window_reference(model, SlideRequest(slide)), next(peers.candidate_peers(model))
    comparison.check_peer(peer, reference, model.settings.mpp)
    mirrored = replace(peer, network=lambda windows: peer.network(np.ascontiguousarray(windows[:, ::-1])))
    for wrong in ((mirrored, reference), (peer, replace(reference, cells=reference.cells + 1))):
        with pytest.raises(comparison.MismatchError):
            comparison.check_peer(*wrong, model.settings.mpp)


def test_a_generated_biopsy_takes_the_tissue_of_a_given_slide(slide, tmp_path):
    texture = biopsies.real_texture(SlideRequest(slide))
    swapped = Image.fromarray(np.asarray(texture)[..., ::-1])
    [path] = biopsies.generate_biopsies(tmp_path, 1, 0.3, swapped)
    found = np.median(np.asarray(biopsies.real_texture(SlideRequest(path))), (0, 1))
    assert found == pytest.approx(np.median(np.asarray(swapped), (0, 1)), abs=12)
