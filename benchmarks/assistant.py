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
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.machine import show
from benchmarks.peers import fixed_graph, onnx_runtime_peer
from benchmarks.timing import medians_in_turns
from gleason_jax.assistant.database import Database
from gleason_jax.exports.densenet import densenet_logits
from gleason_jax.inference.folded_densenet import FoldedDenseNet
from gleason_jax.models.classifier import Classifier, ClassifierSettings
from gleason_jax.models.folder import save_classifier
from gleason_jax.networks.densenet.module import imagenet_densenet
from gleason_jax.networks.densenet.structure import IMAGENET_DENSENET121
from gleason_jax.networks.weights import Weights
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.synthetic import write_synthetic_biopsy
from gleason_jax.slides.tissue import find_tissue
from gleason_jax.web.accounts import set_account

_SIDE_PX = 512


def _uploader(
    scratch: Path, weights: Weights, patches: Iterator[bytes], stack: contextlib.ExitStack
) -> Callable[[], object]:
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
    return lambda: post(f"cases/{case}/patches?mpp=1", next(patches))


def _marked_png(pixels: np.ndarray, mark: int) -> bytes:
    """Each differs in one pixel, because a case takes no picture twice."""
    (image := Image.fromarray(pixels)).putpixel((0, 0), (mark, 0, 0))
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def main(weights: str = IMAGENET_DENSENET121, repeats: int = 15) -> None:
    arrays = dict(imagenet_densenet(weights))
    arrays["head.kernel"] = np.random.default_rng(0).normal(0, 0.05, arrays["head.kernel"].shape).astype(np.float32)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        write_synthetic_biopsy(path := Path(scratch, "s.tiff"), area_mm2=2)
        with open_slide(path) as slide:
            cells = find_tissue(slide).cells
            pixels = read_squares(slide, 1, cells[len(cells) // 2, None, ::-1] * 128 - 192, _SIDE_PX)
        patches = [_marked_png(pixels[0], mark) for mark in range(repeats + 1)]
        default, exact = FoldedDenseNet(arrays), FoldedDenseNet(arrays, "float32")
        graph = fixed_graph(lambda x: densenet_logits(arrays, x), 1, _SIDE_PX, (1, *[_SIDE_PX // 32] * 2))
        peer = onnx_runtime_peer(graph, 1, 1).network
        expected = peer(pixels)[:, 0]
        errors = {one.precision: float(np.abs(one.logit_maps(pixels) - expected).max()) for one in (default, exact)}
        if not errors["float32"] < 1e-3:
            raise RuntimeError(f"ONNX Runtime's network is not ours: {errors}")
        jobs = {
            "upload": _uploader(Path(scratch), arrays, iter(patches), stack),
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
