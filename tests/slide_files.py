"""Slides in the forms that scanners and converters write, and what a reader finds in them."""

import zlib

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.reading import read_squares
from tests import drawing

TILE = 128


def core(height=1100, width=900, seed=0):
    """Tissue with a margin of glass."""
    pixels = drawing.blank(height, width)
    pixels[130:-70, 140:-90] = drawing.texture(height - 200, width - 230, seed, grain=20)
    return pixels


def shrunk(pixels, factor):
    return np.asarray(Image.fromarray(pixels).reduce(factor))


def padded(pixels, fill=255):
    return np.pad(pixels, ((0, -len(pixels) % TILE), (0, -pixels.shape[1] % TILE), (0, 0)), constant_values=fill)


def tiles_of(pixels):
    whole = padded(pixels)
    return [
        whole[y : y + TILE, x : x + TILE].copy()
        for y in range(0, len(whole), TILE)
        for x in range(0, whole.shape[1], TILE)
    ]


def seen(path, mpp=1, side_um=1152, corner_um=(0, 0), **sizes):
    with open_slide(path, **sizes) as slide:
        return read_squares(slide, mpp, np.array([corner_um]) / mpp, round(side_um / mpp))[0]


def assert_shows(path, pixels, corner_um=(0, 0), scales=(1, 3, 4, 8, 16), **sizes):
    """At every scale, each 48 µm block has the color that `pixels`, at 1 µm/px, have there."""
    expected = np.pad(pixels, ((0, 1152 - len(pixels)), (0, 1152 - pixels.shape[1]), (0, 0)), constant_values=255)
    for mpp in scales:
        found = shrunk(seen(path, mpp, corner_um=corner_um, **sizes), 48 // mpp).astype(int)
        assert np.abs(found - shrunk(expected, 48)).max() < 12, f"at {mpp} µm/px"


def page(pixels, mpp=None, **options):
    """The arguments of one `TiffWriter.write`."""
    sized = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} if mpp else {}
    usual = {"tile": (TILE, TILE), "compression": "zlib", "photometric": "rgb", "metadata": None}
    return {"data": pixels} | usual | sized | options


def page_of_tiles(pixels, change, mpp=None, compression="zlib", **options):
    """`change` maps tile numbers to what stands in their place; `None` leaves the tile out."""
    encode = zlib.compress if compression else bytes
    tiles = (change.get(number, tile) for number, tile in enumerate(tiles_of(pixels)))
    data = (b"" if tile is None else encode(tile.tobytes()) for tile in tiles)
    return page(data, mpp, shape=pixels.shape, dtype=np.uint8, compression=compression, **options)


def write_pages(path, *pages):
    with tifffile.TiffWriter(path) as tiff:
        for options in pages:
            tiff.write(**options)
    return path


def _item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def jpeg(tile):
    return bytes(imagecodecs.jpeg8_encode(tile, level=95))


def write_dicom(path, pixels, mpp, encode=jpeg, syntax=uid.JPEGBaseline8Bit, origin_mm=0, without=(), z_um=0, **fields):
    """One file of the series in its folder. `without` lists the tiles that a sparse file leaves out."""
    frames = {number: encode(tile) for number, tile in enumerate(tiles_of(pixels)) if number not in without}
    height, width, _ = pixels.shape
    file = _item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID="1.2.1",
        SeriesInstanceUID="1.2.2",
        FrameOfReferenceUID="1.2.3",
        ImageType=["DERIVED", "PRIMARY", "VOLUME", "NONE"],
        Rows=TILE,
        Columns=TILE,
        NumberOfFrames=len(frames),
        DimensionOrganizationType="TILED_SPARSE" if without else "TILED_FULL",
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        PixelRepresentation=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        ImageOrientationSlide=[0, 1, 0, 1, 0, 0],
        OpticalPathSequence=[_item(OpticalPathIdentifier="1")],
        TotalPixelMatrixOriginSequence=[
            _item(
                XOffsetInSlideCoordinateSystem=origin_mm,
                YOffsetInSlideCoordinateSystem=0,
                ZOffsetInSlideCoordinateSystem=z_um,
            )
        ],
        SharedFunctionalGroupsSequence=[
            _item(PixelMeasuresSequence=[_item(PixelSpacing=[mpp / 1000] * 2)] if mpp else [])
        ],
    )
    if without:
        corners = (np.array(divmod(number, -(-width // TILE))) * TILE + 1 for number in frames)
        places = (
            _item(RowPositionInTotalImagePixelMatrix=int(y), ColumnPositionInTotalImagePixelMatrix=int(x))
            for y, x in corners
        )
        file.PerFrameFunctionalGroupsSequence = [_item(PlanePositionSlideSequence=[place]) for place in places]
    file.update(fields)
    is_encapsulated = uid.UID(syntax).is_compressed
    file.add_new("PixelData", "OB", (encapsulate if is_encapsulated else b"".join)(list(frames.values())))
    file["PixelData"].is_undefined_length = is_encapsulated
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = syntax
    file.save_as(path, enforce_file_format=True)
    return path
