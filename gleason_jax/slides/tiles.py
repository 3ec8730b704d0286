"""Decoded tiles as the rest of the code wants them: 8-bit RGB on white, shrunk by whole factors."""

import numpy as np
import simplejpeg
from PIL import Image

from gleason_jax.slides.slide import Pair

GLASS = 255

# Aperio writes RGB JPEG without saying so. This Adobe marker says it, and yields to a JFIF marker.
_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_MAX_DCT_REDUCTION = 8
_BLACK = 8


def decode_jpeg(data: bytes, tables: bytes | None, is_rgb: bool, tile_px: Pair, reduction: Pair) -> np.ndarray:
    """Shrinks in the DCT domain as far as it can, which skips most of the decoding work."""
    if not data.startswith(b"\xff\xd8"):
        raise ValueError("not JPEG data")
    stream = b"".join((data[:2], _RGB_MARKER if is_rgb else b"", tables[2:-2] if tables else b"", data[2:]))
    height, width, _, _ = simplejpeg.decode_jpeg_header(stream)
    if width > tile_px[0] or height > tile_px[1]:
        raise ValueError(f"it holds a {width} × {height} px picture")
    # The decoder takes a size and not a factor; they say the same only if eighths are whole pixels.
    factor = min(*reduction, _MAX_DCT_REDUCTION) if width % 8 == height % 8 == 0 else 1
    # Strict mode turns corrupt data into an error; other decoders fill it in without a word.
    pixels = simplejpeg.decode_jpeg(stream, min_width=width // factor, min_height=height // factor, strict=True)
    return shrink(pixels, (reduction[0] // factor, reduction[1] // factor))


def as_rgb8(samples: np.ndarray, bits: int, alpha: str | None) -> np.ndarray:
    """`alpha` is "straight", "premultiplied" or `None`, for the fourth sample."""
    if bits > 8:
        samples = (samples >> (bits - 8)).astype(np.uint8)
    rgb = samples[..., :3]
    if alpha is None:
        return np.ascontiguousarray(rgb)
    opacity = samples[..., 3:4].astype(np.uint16)
    covered = rgb if alpha == "premultiplied" else rgb * opacity // 255
    return np.minimum(covered + (GLASS - opacity), GLASS).astype(np.uint8)


def ycbcr_to_rgb(samples: np.ndarray) -> np.ndarray:
    height, width, _ = samples.shape
    return np.asarray(Image.frombytes("YCbCr", (width, height), samples.tobytes()).convert("RGB"))


def shrink(pixels: np.ndarray, reduction: Pair) -> np.ndarray:
    return pixels if reduction == (1, 1) else np.asarray(Image.fromarray(pixels).reduce(reduction))


def black_fill_as_glass(pixels: np.ndarray) -> np.ndarray:
    """Some scanners fill what they did not scan with black. Only that is pure black over a sixteenth of a tile."""
    if pixels[::8, ::8, 1].all():
        return pixels
    rows, columns = (np.arange(1, 64, 2) * side // 64 for side in pixels.shape[:2])
    is_lit = pixels[rows[:, None], columns].any(-1)
    if is_lit.reshape(4, 8, 4, 8).any((1, 3)).all():
        return pixels
    return np.where((pixels <= _BLACK).all(-1, keepdims=True), np.uint8(GLASS), pixels)
