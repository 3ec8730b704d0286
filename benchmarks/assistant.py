"""DenseNet-121 on a 512 px patch beside ONNX Runtime, and a whole upload beside the network alone.

    python -m benchmarks.assistant

It downloads the ImageNet weights, gives them a random head, and serves them on loopback. About a minute.
"""

import contextlib
import http.client
import io
import json
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer
from onnx import TensorProto, helper
from PIL import Image

from benchmarks.machine import show
from benchmarks.onnx_export import Graph
from benchmarks.peers import onnx_runtime_peer
from benchmarks.timing import medians_in_turns
from gleason_jax.assistant.database import Database
from gleason_jax.inference.folded_densenet import FoldedDenseNet, fold_densenet
from gleason_jax.models.classifier import Classifier, ClassifierSettings
from gleason_jax.models.folder import save_classifier
from gleason_jax.networks.densenet.module import imagenet_densenet
from gleason_jax.networks.densenet.structure import IMAGENET_DENSENET121, dense_features
from gleason_jax.networks.imagenet import MEAN, STD
from gleason_jax.networks.weights import Weights
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.synthetic import write_synthetic_biopsy
from gleason_jax.slides.tissue import find_tissue
from gleason_jax.web.accounts import set_account

_SIDE_PX = 512


class _DenseGraph(Graph):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.folded = fold_densenet(weights)

    def convolve(self, x: str, name: str, stride: int = 1, then_norm: str | None = None) -> str:
        kernel, bias = self.folded[name]
        x = self.node("Conv", x, kernel.transpose(3, 2, 0, 1), bias, strides=[stride] * 2, pads=[len(kernel) // 2] * 4)
        return self.node("Relu", x) if then_norm else x

    def norm_relu(self, x: str, name: str) -> str:
        gain, bias = self.folded[name]
        return self.node(
            "Relu", self.node("BatchNormalization", x, gain, bias, 0 * gain, np.ones_like(gain), epsilon=0.0)
        )

    def join(self, x: str, y: str) -> str:
        return self.node("Concat", x, y, axis=1)

    def max_pool(self, x: str) -> str:
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def mean_pool(self, x: str) -> str:
        return self.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])


def densenet_graph(weights: Weights, side_px: int) -> bytes:
    graph, (mean, spread) = _DenseGraph(weights), np.array([MEAN, STD], np.float32).reshape(2, 3, 1, 1)
    x = graph.node("Cast", graph.node("Transpose", "pixels", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = dense_features(graph, graph.folded, graph.node("Div", graph.node("Sub", x, mean), spread))
    kernel, bias = graph.folded["head"]
    graph.nodes.append(
        helper.make_node("Identity", [graph.node("Conv", x, kernel.reshape(1, -1, 1, 1), bias)], ["logits"])
    )
    return graph.serialized((1, side_px, side_px, 3), (1, 1, side_px // 32, side_px // 32))


def _uploader(scratch: Path, weights: Weights, patch: bytes, stack: contextlib.ExitStack) -> Callable[[], object]:
    settings = ClassifierSettings(name="timed", classes=("a", "b"), mpp=1, patch_px=_SIDE_PX, trained=True)
    save_classifier(Classifier(settings, weights), scratch / "model")
    with contextlib.closing(Database(scratch / "a.sqlite", create=True)) as database:
        set_account(database, "timer", password := secrets.token_hex())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = "--model", scratch / "model", "--database", scratch / "a.sqlite", "--port", str(port)
    server = stack.enter_context(
        subprocess.Popen([sys.executable, "-m", "gleason_jax", "serve", *options], stdout=sys.stderr)
    )
    stack.callback(server.terminate)
    headers = {"Content-Type": "application/json"}

    def post(path: str, body: bytes | str) -> bytes:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", f"/api/{path}", body, headers)
            if (answer := connection.getresponse()).status >= 300:
                raise RuntimeError(answer.read().decode())
            headers.setdefault("Cookie", answer.getheader("set-cookie", "").partition(";")[0])
            return answer.read()

    while server.poll() is None and "Cookie" not in headers:
        time.sleep(0.5)
        with contextlib.suppress(ConnectionError):
            post("session", json.dumps({"name": "timer", "password": password}))
    case = json.loads(post("cases", '{"name": "timed"}'))["id"]
    return lambda: post(f"cases/{case}/patches?mpp=1", patch)


def main(weights: str = IMAGENET_DENSENET121, repeats: int = 15) -> None:
    arrays = dict(imagenet_densenet(weights))
    arrays["head.kernel"] = np.random.default_rng(0).normal(0, 0.05, arrays["head.kernel"].shape).astype(np.float32)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        write_synthetic_biopsy(path := Path(scratch, "s.tiff"), area_mm2=2)
        with open_slide(path) as slide:
            cells = find_tissue(slide).cells
            pixels = read_squares(slide, 1, cells[len(cells) // 2, None, ::-1] * 128 - 192, _SIDE_PX)
        Image.fromarray(pixels[0]).save(patch := io.BytesIO(), "PNG")
        default, exact = FoldedDenseNet(arrays), FoldedDenseNet(arrays, "float32")
        (peer,) = onnx_runtime_peer([densenet_graph(arrays, _SIDE_PX)], 1, 1).members
        expected = peer(pixels)[:, 0]
        errors = {one.precision: float(np.abs(one.logit_maps(pixels) - expected).max()) for one in (default, exact)}
        if not errors["float32"] < 1e-3:
            raise RuntimeError(f"ONNX Runtime's network is not ours: {errors}")
        jobs = {
            "upload": _uploader(Path(scratch), arrays, patch.getvalue(), stack),
            "network": lambda: default.logit_maps(pixels),
            "network in float32": lambda: exact.logit_maps(pixels),
            "ONNX Runtime": lambda: peer(pixels),
        }
        seconds = medians_in_turns(jobs, repeats)
    ratios = {
        "upload_vs_network": seconds["upload"] / seconds["network"],
        "times_faster_than_peer": seconds["ONNX Runtime"] / seconds["network"],
    }
    show({"precision": default.precision, "largest_logit_errors": errors, "seconds": seconds, **ratios})


if __name__ == "__main__":
    typer.run(main)
