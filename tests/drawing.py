"""Small generated slides. They have structure, because flat color hides swapped axes and shifted reads."""

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

GLASS = (244, 244, 245)
PINK, PURPLE = np.array((232, 160, 200)), np.array((120, 70, 150))


def texture(height, width, seed=0, grain=12, light=PINK, dark=PURPLE):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // grain + 2, width // grain + 2), dtype=np.uint8)
    smooth = Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
    return (light + (np.asarray(smooth)[..., None] / 255) ** 2 * np.subtract(dark, light)).astype(np.uint8)


def blank(height, width):
    return np.full((height, width, 3), GLASS, np.uint8)


def biopsy(seed=0, **style):
    """At 1 µm/px, tissue on rows 1 to 3 and columns 2 to 6 of the cells."""
    pixels = blank(700, 1100)
    pixels[128:512, 256:896] = texture(384, 640, seed, **style)
    return pixels


def write_slide(path, pixels, mpp=1.0, downsamples=(1, 4), **options):
    options = {"tile": (128, 128), "compression": "zlib", "photometric": "rgb", "metadata": None} | options
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            level = pixels if downsample == 1 else np.asarray(Image.fromarray(pixels).reduce(downsample))
            if mpp is not None:
                per_cm = 1e4 / (np.broadcast_to(mpp, 2) * downsample)
                options |= {"resolution": tuple(per_cm), "resolutionunit": "centimeter"}
            if options["compression"] == "jpeg":
                options |= {"shape": level.shape, "dtype": np.uint8, "photometric": "ycbcr", "subsampling": (1, 1)}
                level = _jpeg_tiles(level, *options["tile"])
            tiff.write(level, subfiletype=int(downsample > 1), **options)
    return path


def _jpeg_tiles(pixels, height, width):
    padded = np.pad(pixels, ((0, -len(pixels) % height), (0, -pixels.shape[1] % width), (0, 0)), "edge")
    for top in range(0, len(pixels), height):
        for left in range(0, pixels.shape[1], width):
            yield simplejpeg.encode_jpeg(padded[top : top + height, left : left + width].copy(), 95)


def overwrite_tile(path, index, start, garbage):
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.dataoffsets[index]
    with path.open("r+b") as file:
        file.seek(offset + start)
        file.write(garbage)
