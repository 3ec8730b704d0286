"""Sound files of uncommon kinds: each gives its true colors, or is called unsupported."""

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from gleason_jax.common.errors import DamagedSlideError, SlideError
from gleason_jax.slides import tiles
from gleason_jax.slides.folders import slides_in
from gleason_jax.slides.formats import open_slide
from tests.slide_files import (
    TILE,
    assert_shows,
    core,
    jpeg,
    page,
    page_of_tiles,
    seen,
    shrunk,
    tiles_of,
    write_dicom,
    write_pages,
)

CORE = core(500, 400)


def ycbcr(tile):
    return np.asarray(Image.fromarray(tile).convert("YCbCr"))


def jpeg2000(tile, mct=False):
    return bytes(imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=mct))


@pytest.mark.parametrize("pixels", [CORE, CORE[130:386, 140:268]], ids=["glass first", "tissue first"])
@pytest.mark.parametrize(
    ("syntax", "photometric", "encode"),
    [
        (uid.JPEG2000, "YBR_ICT", lambda tile: jpeg2000(ycbcr(tile))),
        (uid.JPEG2000Lossless, "YBR_FULL", lambda tile: jpeg2000(ycbcr(tile))),
        (uid.JPEG2000, "YBR_ICT", lambda tile: jpeg2000(tile, mct=True)),
        (uid.JPEG2000, "RGB", jpeg2000),
        (uid.ExplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
    ],
)
def test_dicom_colors(tmp_path, pixels, syntax, photometric, encode):
    path = write_dicom(tmp_path / "s.dcm", pixels, 1, encode, syntax, PhotometricInterpretation=photometric)
    assert_shows(path, pixels, scales=[4])


@pytest.mark.parametrize(("photometric", "convert"), [("RGB", ycbcr), ("YBR_ICT", np.asarray)])
def test_glass_overrules_a_dicom_header_that_names_the_wrong_colors(tmp_path, photometric, convert):
    encoding = (lambda tile: jpeg2000(convert(tile))), uid.JPEG2000
    assert_shows(
        write_dicom(tmp_path / "s.dcm", CORE, 1, *encoding, PhotometricInterpretation=photometric), CORE, scales=[4]
    )


def test_dicom_without_a_pixel_size_takes_the_fallback(tmp_path):
    path = write_dicom(tmp_path / "s.dcm", CORE, None)
    with pytest.raises(SlideError, match="no pixel size"):
        seen(path)
    assert_shows(path, CORE, fallback_mpp=1)


SPARE = {
    "zeros": lambda data: data[:-2] + bytes(12) + data[-2:],
    "many zeros": lambda data: data[:-2] + bytes(900) + data[-2:],
    "leftovers": lambda data: data[:-2] + b"left in a buffer" + data[-2:],
    "after the end": lambda data: data + b"left in a buffer" * 9,
    "in the header": lambda data: data.replace(b"\xff\xda", bytes(3) + b"\xff\xda", 1),
    "no end": lambda data: data[:-2],
}


@pytest.mark.parametrize("kind", SPARE)
def test_spare_bytes_in_jpeg_tiles_change_nothing(tmp_path, kind):
    def read(change):
        data = (change(jpeg(tile)) for tile in tiles_of(CORE))
        return seen(write_pages(tmp_path / "s.tif", page(data, 1, compression="jpeg", shape=CORE.shape, dtype="u1")))

    np.testing.assert_array_equal(read(SPARE[kind]), read(bytes))


def test_overwritten_jpeg_data_does_not_pass_for_spare_bytes():
    data, generator = jpeg(CORE[150:278, 150:278].copy()), np.random.default_rng(0)
    starts = range(700, len(data) - 700, 50)
    broken = [data[:at] + generator.bytes(600) + data[at + 600 :] for at in starts]
    broken += [data[:at] + bytes(len(data) - at - 2) + data[-2:] for at in starts]
    passed = 0
    for stream in broken:
        try:
            tiles.decode_jpeg(stream, None, False, (TILE, TILE), (1, 1))
        except ValueError:
            continue
        passed += 1
    # JPEG has no checksum, so a few end where they should by chance.
    assert passed < 0.03 * len(broken)


@pytest.mark.parametrize("name", ["前列腺亅".encode("gbk"), "Präparat".encode("cp1252"), "前立腺".encode()])
def test_a_description_in_any_language(tmp_path, name):
    first = page(CORE, description=b"Aperio Image Library v12\n400x500|MPP = 1|Filename = " + name, software=name)
    path = write_pages(tmp_path / "s.svs", first, page(shrunk(CORE, 8), tile=None), page(shrunk(CORE, 4)))
    assert_shows(path, CORE)
    with open_slide(path) as slide:
        assert len(slide.levels) == 2


def write_planes(path, order, channel):
    sizes = {"axes": "CYX", "Channel": channel, "PhysicalSizeX": 1, "PhysicalSizeY": 1}
    base, reduced = (np.moveaxis(shrunk(CORE, factor), -1, 0)[order] for factor in (1, 4))
    gray = {"photometric": "minisblack"}
    return write_pages(path, page(base, metadata=sizes, subifds=1, **gray), page(reduced, subfiletype=1, **gray))


@pytest.mark.parametrize(
    ("order", "channel"),
    [
        ([0, 1, 2], {"Name": ["Red", "Green", "Blue"]}),
        ([2, 0, 1], {"Name": ["B", "r", "g"]}),
        ([2, 1, 0], {"Color": [65535, 16711935, -16776961]}),
    ],
)
def test_three_gray_planes_that_name_their_colors(tmp_path, order, channel):
    path = write_planes(tmp_path / "s.ome.tif", order, channel)
    assert_shows(path, CORE)
    with open_slide(path) as slide:
        assert len(slide.levels) == 2


def test_three_dyes_are_not_three_colors(tmp_path):
    dyes = {"Name": ["TRITC", "FITC", "DAPI"], "Color": [-16776961, 16711935, 65535]}
    with pytest.raises(SlideError, match="not a brightfield"):
        seen(write_planes(tmp_path / "s.ome.tif", [0, 1, 2], dyes))


def test_a_renamed_file_is_read_by_its_contents(tmp_path):
    Image.fromarray(CORE).save(tmp_path / "png.tif", "PNG")
    for path in (tmp_path / "png.tif", write_pages(tmp_path / "tiff.png", page(CORE))):
        assert_shows(path, CORE, fallback_mpp=1)


def leica_at_two_objectives(folder):
    scans = [(shrunk(CORE, 4), 1000, 0, 1), (CORE, 400, 0, 20), (shrunk(CORE, 2), 400, 500, 10)]
    images = ""
    for number, (pixels, view_um, left_um, objective) in enumerate(scans):
        size = 'sizeY="{}" sizeX="{}"'.format(*pixels.shape)
        images += f"""<image><pixels {size}><dimension {size} r="0" ifd="{number}"/></pixels>
            <view sizeX="{view_um}000" sizeY="{view_um * 1250}" offsetX="{left_um * 1000}" offsetY="0"/><scanSettings>
            <illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
            <objectiveSettings><objective>{objective}</objective></objectiveSettings></scanSettings></image>"""
    text = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
        <collection sizeX="1000000" sizeY="1250000">{images}</collection></scn>"""
    return write_pages(folder / "s.scn", *(page(scan[0], description=text, compression="jpeg") for scan in scans))


def unknown_compression(folder):
    with tifffile.TiffFile(write_pages(folder / "s.tif", page(CORE, 1)), mode="r+b") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(32809)
    return folder / "s.tif"


def bitmap(folder):
    Image.fromarray(CORE).save(folder / "s.bmp")
    return folder / "s.bmp"


def zarr_folder(folder):
    (folder / "s.ome.zarr").mkdir()
    (path,) = slides_in(folder)
    return path


@pytest.mark.parametrize(
    "write",
    [
        leica_at_two_objectives,
        unknown_compression,
        bitmap,
        zarr_folder,
        lambda folder: write_pages(folder / "s.tif", page(CORE.astype(np.float32), 1)),
        lambda folder: write_pages(folder / "s.scn", page(CORE, 1, tile=None)),
        lambda folder: write_dicom(folder / "s.dcm", CORE, 1, SOPClassUID=uid.CTImageStorage),
        lambda folder: write_dicom(folder / "s.dcm", CORE, 1, BitsAllocated=16, BitsStored=12),
        lambda folder: write_dicom(folder / "s.dcm", CORE, 1, syntax=uid.HEVCMP51),
    ],
)
def test_what_cannot_be_read_is_unsupported_with_what_to_do(tmp_path, write):
    with pytest.raises(SlideError, match=r"unsupported.*([Ee]xport|Give) the") as refusal:
        seen(write(tmp_path))
    assert "damaged" not in str(refusal.value)


def test_a_codec_that_openslide_lacks_is_unsupported_when_a_tile_shows_it(tmp_path, monkeypatch):
    def refuse(*_):
        raise openslide.OpenSlideError("JPEG XR compression is not supported")

    monkeypatch.setattr(openslide.OpenSlide, "read_region", refuse)
    with pytest.raises(SlideError, match=r"^This kind of file is unsupported.*JPEG XR"):
        seen(write_pages(tmp_path / "s.czi", page(CORE)), mpp=1, fallback_mpp=1)


def test_a_cut_off_vendors_file_is_still_damaged(tmp_path):
    path = leica_at_two_objectives(tmp_path)
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(DamagedSlideError):
        seen(path)


@pytest.mark.parametrize("description", [None, "Aperio Image Library v12\n400x500|MPP = 1"])
@pytest.mark.parametrize("missing", [[], [0], [0, 1, 2, 3], [0, 1, 2, 3, 4, 5, 8, 9, 12, 13]])
def test_qupaths_corner_is_that_of_openslides_bounds(tmp_path, missing, description):
    if tuple(map(int, openslide.__library_version__.split("."))) < (4, 0, 1):
        pytest.skip("this OpenSlide gives a sparse TIFF no bounds")
    path = write_pages(tmp_path / "s.tif", page_of_tiles(CORE, dict.fromkeys(missing), 1, description=description))
    with openslide.OpenSlide(path) as reference, open_slide(path) as slide:
        assert slide.qupath_origin_px == tuple(int(reference.properties.get(f"openslide.bounds-{a}", 0)) for a in "xy")
