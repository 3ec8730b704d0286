"""What saving as a JPEG does to pixels, without the file: halved chroma, and quantized 8 × 8 cosine transforms."""

import functools
import io

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image
from scipy.fft import dct

from gleason_jax.training.looks.planes import mixed

# Rows are red, green and blue. Columns are luma and the two chromas, which are 0 for gray.
TO_YCBCR = np.array([(0.299, -0.168736, 0.5), (0.587, -0.331264, -0.418688), (0.114, 0.5, -0.081312)])
_COSINES = dct(np.eye(8, dtype=np.float32), axis=0, norm="ortho")


def as_jpeg(planes: jax.Array, quality: jax.Array) -> jax.Array:
    """RGB planes in 0..255, with sides that are multiples of 16. `quality` is libjpeg's, as `[n, height, width]`."""
    luma_table, chroma_table = _tables()
    ycbcr = mixed(planes - 128, TO_YCBCR)
    _, count, height, width = planes.shape
    luma = _quantized(ycbcr[:1], luma_table, quality[:, ::8, ::8])
    halved = ycbcr[1:].reshape(2, count, height // 2, 2, width // 2, 2).mean((3, 5))
    chroma = jax.image.resize(_quantized(halved, chroma_table, quality[:, ::16, ::16]), ycbcr[1:].shape, "linear")
    return jnp.clip(mixed(jnp.concatenate([luma, chroma]), np.linalg.inv(TO_YCBCR)) + 128, 0, 255)


def _quantized(planes: jax.Array, table: np.ndarray, quality: jax.Array) -> jax.Array:
    channels, count, height, width = planes.shape
    blocks = planes.reshape(channels, count, height // 8, 8, width // 8, 8).swapaxes(3, 4)
    # Both directions in one product of 64 × 64, which is faster than two of 8 × 8.
    cosines = np.kron(_COSINES, _COSINES)
    spectra = jnp.matmul(blocks.reshape(*blocks.shape[:4], 64), cosines.T, precision="highest")
    scale = jnp.where(quality < 50, 50 / quality, 2 - quality / 50)
    steps = jnp.clip(jnp.floor(table * scale[..., None] + 0.5), 1, 255)
    restored = jnp.matmul(jnp.round(spectra / steps) * steps, cosines, precision="highest")
    return restored.reshape(blocks.shape).swapaxes(3, 4).reshape(planes.shape)


@functools.cache
def _tables() -> np.ndarray:
    """The standard's luma and chroma tables, which libjpeg writes unscaled at a quality of 50."""
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG", quality=50)
    return np.array(list(Image.open(file).quantization.values()), np.float32)  # type: ignore[attr-defined]
