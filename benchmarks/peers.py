"""The peer pipeline: OpenSlide reads each cell's window in threads, and a runtime classifies it."""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import jax
import numpy as np
import openslide
from scipy.special import softmax

from gleason_jax.common.locations import Location, local_path
from gleason_jax.common.threads import map_ahead, usable_cores
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, WINDOW_CELLS
from gleason_jax.exports.cells import window_logits, window_px
from gleason_jax.exports.graph import Graph, Tensor
from gleason_jax.exports.onnx_file import as_image
from gleason_jax.models.model import Model
from gleason_jax.networks.xception.architecture import STRIDE

# uint8 windows `[batch, s, s, 3]` to logits `[batch, classes]`.
Network = Callable[[np.ndarray], np.ndarray]
_GPU_BATCH = 32


@dataclass(frozen=True)
class Peer:
    """A runtime, set up to classify `batch` windows a call with `streams` calls at once."""

    runtime: str
    precision: str
    batch: int
    streams: int
    network: Network

    @property
    def name(self) -> str:
        return f"{self.runtime} {self.precision}, batch {self.batch}, {self.streams} at once"

    def probabilities(self, windows: Iterable[np.ndarray]) -> np.ndarray:
        remaining = iter(windows)
        batches = iter(lambda: list(itertools.islice(remaining, self.batch)), [])
        return np.concatenate(list(map_ahead(self._classify, batches, self.streams)))

    def _classify(self, windows: list[np.ndarray]) -> np.ndarray:
        batch = np.stack(windows + windows[:1] * (self.batch - len(windows)))
        return softmax(self.network(batch), axis=-1)[: len(windows)]


def candidate_peers(model: Model) -> Iterator[Peer]:
    """Each runtime with all cores on one call, on a batch, and with a call on each core. On a GPU, PyTorch."""
    if jax.default_backend() == "gpu":
        yield torch_peer(model, _GPU_BATCH)
        return
    for runtime in (onnx_runtime_peer, openvino_peer):
        for batch, streams in dict.fromkeys([(1, 1), (4, 1), (1, usable_cores())]):
            yield runtime(window_graph(model, batch), batch, streams)


def fixed_graph(logits: Callable[[Tensor], Tensor], batch: int, side_px: int, shape: tuple[int, ...]) -> bytes:
    """The exporter's network alone, for one size of input, which is how a runtime runs it fastest."""
    graph = Graph((batch, side_px, side_px, 3))
    found = logits(as_image(graph.pixels)).reshape(batch, *shape)
    return graph.model(found, "logits", (batch, *shape)).SerializeToString()


def window_graph(model: Model, batch: int) -> bytes:
    """From uint8 `[batch, window, window, 3]` to the middle cell's logits `[batch, classes]`."""
    return fixed_graph(functools.partial(window_logits, model), batch, window_px(model.settings), (len(CLASSES),))


def read_windows(
    slide_file: Location, slide_mpp: tuple[float, float], cells: np.ndarray, mpp: float
) -> Iterator[np.ndarray]:
    window_um = WINDOW_CELLS * CELL_UM
    side_px = round(window_um / mpp)
    with openslide.OpenSlide(local_path(str(slide_file))) as slide:
        level = slide.get_best_level_for_downsample(1.05 * mpp / max(slide_mpp))
        width, height = (round(window_um / side / slide.level_downsamples[level]) for side in slide_mpp)

        def read(cell: np.ndarray) -> np.ndarray:
            x, y = np.round(((cell[::-1] + 0.5) * CELL_UM - window_um / 2) / slide_mpp).astype(int).tolist()
            region = np.asarray(slide.read_region((x, y), level, (width, height)))
            rgba = cv2.resize(region, (side_px, side_px), interpolation=cv2.INTER_AREA)
            # What lies outside the slide is transparent black.
            return cv2.add(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.cvtColor(255 - rgba[..., 3], cv2.COLOR_GRAY2RGB))

        yield from map_ahead(read, cells, usable_cores())


def torch_peer(model: Model, batch: int) -> Peer:
    import torch

    from benchmarks.torch_network import compiled_on_gpu

    members = [compiled_on_gpu(model.settings.xception, weights) for weights in model.members]
    side = model.settings.cell_px // STRIDE
    cell = slice((WINDOW_CELLS - 1) * side // 2, (WINDOW_CELLS + 1) * side // 2)

    def ensemble(windows: np.ndarray) -> np.ndarray:
        """The members share one upload."""
        pixels = torch.from_numpy(windows).cuda()
        return torch.stack([member(pixels)[:, cell, cell] for member in members]).mean((0, 2, 3)).cpu().numpy()

    return Peer("torch.compile", "bfloat16", batch, 1, ensemble)


def onnx_runtime_peer(graph: bytes, batch: int, streams: int) -> Peer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores() // streams
    # Spinning threads would take the cores from the readers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return Peer("ONNX Runtime", "float32", batch, streams, lambda windows: session.run(None, {"pixels": windows})[0])


def openvino_peer(graph: bytes, batch: int, streams: int, in_float32: bool = False) -> Peer:
    # When its telemetry package cannot be imported, OpenVINO uses a stand-in that sends nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    # OpenVINO takes bfloat16 by itself where the processor has it.
    config: dict[str, object] = {
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": usable_cores(),
        "ENABLE_HYPER_THREADING": True,
    }
    config |= {"INFERENCE_PRECISION_HINT": "f32"} if in_float32 else {}
    compiled = core.compile_model(core.read_model(graph), "CPU", config)
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    name = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}[precision]
    return Peer("OpenVINO", name, batch, streams, lambda windows: compiled.create_infer_request().infer(windows)[0])
