"""Decoded tiles as the rest of the code wants them: 8-bit RGB on white, shrunk by whole factors."""

import re

import numpy as np
import simplejpeg
from PIL import Image

from gleason_jax.slides.slide import Pair

GLASS = 255

# Aperio writes RGB JPEG without saying so. This Adobe marker says it, and yields to a JFIF marker.
_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_MAX_DCT_REDUCTION = 8
_JPEG_END = b"\xff\xd9"
_SPARE_BYTES = re.compile(r"(\d+) extraneous bytes before marker")
# The decoder reads about half this far ahead, and does not count those bytes as spare.
_FEW_BYTES = 16
_JPEG2000_START, _JPEG2000_CODING_STYLE = b"\xff\x4f\xff\x51", b"\xff\x52\x00"
# Where a codestream gives the horizontal step of its second component, and a coding style its color transform.
_CHROMA_STEP_AT, _COLOR_TRANSFORM_AT = 46, 8


def decode_jpeg(data: bytes, tables: bytes | None, is_rgb: bool, tile_px: Pair, reduction: Pair) -> np.ndarray:
    """Shrinks in the DCT domain as far as it can, which skips most of the decoding work."""
    if not data.startswith(b"\xff\xd8"):
        raise ValueError("not JPEG data")
    # Some writers leave out the end marker, and a second one does no harm.
    stream = b"".join((data[:2], _RGB_MARKER if is_rgb else b"", tables[2:-2] if tables else b"", data[2:], _JPEG_END))
    height, width, _, _ = simplejpeg.decode_jpeg_header(stream, strict=False)
    if width > tile_px[0] or height > tile_px[1]:
        raise ValueError(f"it holds a {width} × {height} px picture")
    # The decoder takes a size and not a factor; they say the same only if eighths are whole pixels.
    factor = min(*reduction, _MAX_DCT_REDUCTION) if width % 8 == height % 8 == 0 else 1
    try:
        # Strict mode turns corrupt data into an error; other decoders fill it in without a word.
        pixels = simplejpeg.decode_jpeg(stream, min_width=width // factor, min_height=height // factor, strict=True)
    except ValueError as error:
        if not (spare := _SPARE_BYTES.search(str(error))) or not _is_padding(stream, int(spare[1])):
            raise
        # Only this decoder gets past spare bytes wherever they lie.
        from imagecodecs import jpeg8_decode

        return shrink(jpeg8_decode(stream, outcolorspace="RGB"), reduction)
    return shrink(pixels, (reduction[0] // factor, reduction[1] // factor))


def _is_padding(stream: bytes, spare: int) -> bool:
    """Garbage in a tile leaves bytes over too, by ending the picture early. Padding is short, or one repeated byte."""
    body = stream[: stream.index(_JPEG_END, stream.rindex(b"\xff\xda"))]
    repeated = len(body) - len(body.rstrip(body[-1:]))
    # A run that is longer than what is left over has overwritten part of the picture.
    return repeated <= spare + _FEW_BYTES and spare <= max(repeated, _FEW_BYTES)


def jpeg2000_is_subsampled(data: bytes) -> bool:
    """Decoders take such a picture for YCbCr, and convert it themselves."""
    return data[data.index(_JPEG2000_START) + _CHROMA_STEP_AT] != 1


def jpeg2000_has_color_transform(data: bytes) -> bool:
    """Whether the encoder turned RGB into YCbCr itself, which the decoder then undoes."""
    return bool(data[data.index(_JPEG2000_CODING_STYLE, data.index(_JPEG2000_START)) + _COLOR_TRANSFORM_AT])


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
