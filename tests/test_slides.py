import base64
import collections
import contextlib
import dataclasses

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gleason_jax.common.errors import DamagedSlideError, SlideError
from gleason_jax.slides import reading
from gleason_jax.slides.folders import slides_in
from gleason_jax.slides.formats import open_file, open_slide
from gleason_jax.slides.reading import read_squares
from gleason_jax.slides.requests import collect_requests
from gleason_jax.slides.tissue import find_tissue
from tests import drawing

ORIGIN = np.zeros((1, 2), int)


def read(path, mpp, size, **sizes):
    with open_slide(path, **sizes) as slide:
        return read_squares(slide, mpp, ORIGIN, size)[0]


def difference(one, other):
    return np.abs(np.asarray(one, int) - np.asarray(other)).mean()


LAYOUTS = {
    "tiles": lambda p: (p, {}),
    "odd tiles": lambda p: (p, {"tile": (48, 80)}),
    "strips": lambda p: (p, {"tile": None, "rowsperstrip": 7}),
    "one strip": lambda p: (p, {"tile": None, "compression": None}),
    "planar": lambda p: (np.moveaxis(p, -1, 0), {"planarconfig": "separate"}),
    "16-bit": lambda p: (p.astype(np.uint16) * 257, {}),
    "rgba": lambda p: (np.dstack([p, np.full(p.shape[:2], 255, np.uint8)]), {"extrasamples": ["unassalpha"]}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pixels(tmp_path, layout):
    pixels = drawing.biopsy()
    stored, options = LAYOUTS[layout](pixels)
    path = drawing.write_slide(tmp_path / "s.tif", stored, downsamples=(1,), **options)
    np.testing.assert_array_equal(read(path, 1, 700), pixels[:, :700])
    assert difference(read(path, 4, 170), Image.fromarray(pixels[:680, :680]).reduce(4)) < 1


@pytest.mark.parametrize("mpp", [0.25, 0.486, 0.9, 1.1, (0.4, 0.7)])
@pytest.mark.parametrize("target", [1, 2, 8])
def test_a_square_keeps_its_place_and_area(tmp_path, mpp, target):
    scale = np.broadcast_to(mpp, 2)
    (left, top), (right, bottom), (width, height) = np.round(
        np.array([(310, 130), (490, 290), (555, 401)]) / scale
    ).astype(int)
    pixels = np.full((height, width, 3), 255, np.uint8)
    pixels[top:bottom, left:right] = 55
    path = drawing.write_slide(tmp_path / "s.tif", pixels, mpp, compression="jpeg")
    darkness = (255 - read(path, target, 600 // target)[..., 1]) / 200
    center = [(darkness * (axis + 0.5)).sum() / darkness.sum() * target for axis in np.indices(darkness.shape)[::-1]]
    np.testing.assert_allclose(center, np.array([left + right, top + bottom]) / 2 * scale, atol=0.1 + target / 10)
    assert darkness.sum() * target**2 == pytest.approx((right - left) * (bottom - top) * scale.prod(), rel=0.01)


def test_shrinking_is_antialiased(tmp_path):
    stripes = np.zeros((400, 400, 3), np.uint8) + np.tile(np.uint8([100, 200]), 200)[:, None]
    path = drawing.write_slide(tmp_path / "s.tif", stripes, 0.6, downsamples=(1,))
    assert read(path, 1, 200)[5:-5, 5:-5].std() < 8


def test_a_level_padded_to_whole_tiles_is_placed_by_its_true_scale(tmp_path):
    pixels = drawing.texture(2000, 2460, grain=60)
    small = np.pad(Image.fromarray(pixels).reduce(2), ((0, 24), (0, 50), (0, 0)))
    with tifffile.TiffWriter(tmp_path / "s.tif") as tiff:
        tiff.write(pixels, tile=(128, 128), subifds=1, metadata=None)
        tiff.write(small, tile=(128, 128), subfiletype=1, metadata=None)
    with open_slide(tmp_path / "s.tif", 1) as slide:
        assert [level.downsample for level in slide.levels] == [(1, 1), (2, 2)]


def test_only_tiles_under_tissue_are_decoded_and_each_once(slide, monkeypatch):
    monkeypatch.setattr(reading, "_BAND_PX", 1)
    with open_slide(slide) as opened:
        cells, level, calls = find_tissue(opened).cells, opened.levels[0], collections.Counter()

        def counting(column, row, reduction):
            calls[row, column] += 1
            return level.read_tile(column, row, reduction)

        watched = dataclasses.replace(opened, levels=(dataclasses.replace(level, read_tile=counting),))
        read_squares(watched, 1, np.vstack([cells[:, ::-1] * 128, [(300, 200)]]), 128)
    assert calls == dict.fromkeys(map(tuple, cells.tolist()), 1)


def test_a_square_does_not_depend_on_the_others(tmp_path):
    corners = np.array([(200, 64), (-30, -30), (64, 64), (5000, 0), (128, 100)])
    with open_slide(drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(), 0.73)) as slide:
        together = read_squares(slide, 2, corners, 64)
        np.testing.assert_array_equal(together, [read_squares(slide, 2, corner[None], 64)[0] for corner in corners])
    assert (together[3] == 255).all()


def test_missing_transparent_and_black_tiles_are_glass(tmp_path):
    tile = np.dstack([drawing.texture(128, 128), np.full((128, 128), 255, np.uint8)])
    tiles = [tile, None, tile * np.uint8([1, 1, 1, 0]), tile * np.uint8([0, 0, 0, 1])]
    tifffile.imwrite(
        tmp_path / "s.tif",
        iter(tiles),
        shape=(256, 256, 4),
        dtype=np.uint8,
        tile=(128, 128),
        extrasamples=["unassalpha"],
    )
    pixels = read(tmp_path / "s.tif", 1, 256, fallback_mpp=1)
    assert (pixels[:128, :128] == tile[..., :3]).all()
    assert (pixels[128:] == 255).all() and (pixels[:, 128:] == 255).all()


# The picture of the test below with 4:2:2 chroma, which no encoder among our dependencies writes.
SUBSAMPLED_JPEG2000 = base64.b64decode(
    "/0//UQAvAAAAAAAQAAAAEAAAAAAAAAAAAAAAEAAAABAAAAAAAAAAAAADBwEBBwIBBwIB/1IADAAAAAEAAAQEAAH/XAAEQED/ZAAFAAF4/5AA"
    "CgAAAAAAQQAB/5PH1DwUAFsZCq6uegq9p3mkIAAAAMJCX7WIgAABhIS//3/B8gYUAFyt1n/H1AwUAFyvLnf/2Q=="
)


@pytest.mark.parametrize("is_subsampled", [False, True])
def test_aperios_ycbcr_jpeg2000_is_converted_once(tmp_path, is_subsampled):
    imagecodecs = pytest.importorskip("imagecodecs")
    ycbcr = np.tile(np.uint8([(180, 140, 160), (100, 140, 160)]).repeat(8, 0), (16, 1, 1))
    tile = SUBSAMPLED_JPEG2000 if is_subsampled else imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k")
    options = {"shape": (16, 16, 3), "dtype": np.uint8, "tile": (16, 16), "compression": 33003, "metadata": None}
    tifffile.imwrite(tmp_path / "s.svs", iter([tile]), description="Aperio Image Library\n16x16|MPP = 1", **options)
    np.testing.assert_allclose(read(tmp_path / "s.svs", 1, 16)[5, [2, 12]], [(225, 153, 201), (145, 73, 121)], atol=2)


PHILIPS = """<?xml version="1.0"?><DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array>
<DataObject ObjectType="DPScannedImage"><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>
<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array><DataObject ObjectType="PixelDataRepresentation">
<Attribute Name="DICOM_PIXEL_SPACING">"0.0005" "0.00025"</Attribute></DataObject></Array></Attribute>
</DataObject></Array></Attribute></DataObject>"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resolution": (40_000, 20_000), "resolutionunit": "centimeter"}, (0.25, 0.5)),
        ({"resolution": (50_800, 50_800), "resolutionunit": "inch"}, (0.5, 0.5)),
        ({"description": "Aperio Image Library v12\n256x256|AppMag = 20|MPP = 0,4990|"}, (0.499, 0.499)),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}},
            (0.25, 0.5),
        ),
        ({"description": PHILIPS, "software": "Philips DP v1.0"}, (0.25, 0.5)),
    ],
)
def test_a_stated_pixel_size_beats_the_fallback_but_not_the_manifest(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "s.tif", drawing.texture(256, 256), tile=(128, 128), **{"metadata": None} | options)
    with open_slide(tmp_path / "s.tif", fallback_mpp=1) as slide, open_slide(tmp_path / "s.tif", mpp=2) as overruled:
        assert slide.mpp == pytest.approx(expected)
        assert overruled.mpp == (2, 2)


@pytest.mark.parametrize(("mpp", "named"), [(None, "no pixel size"), (25_400 / 72, "352.8"), (0.005, "0.005")])
def test_a_pixel_size_is_never_guessed(tmp_path, mpp, named):
    path = drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(), mpp)
    with pytest.raises(SlideError, match=f"{named}.*--mpp"):
        read(path, 1, 8)
    np.testing.assert_array_equal(read(path, 1, 700, fallback_mpp=1), drawing.biopsy()[:, :700])


def test_a_label_with_a_levels_proportions_is_not_a_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "s.tif") as tiff:
        tiff.write(drawing.texture(1024, 1024), tile=(128, 128), metadata=None)
        tiff.write(drawing.blank(256, 256), subfiletype=1, metadata=None)
    with open_slide(tmp_path / "s.tif", 1) as slide:
        assert len(slide.levels) == 1


@pytest.mark.parametrize("kept", [0, 0.0001, 0.01, 0.5, 0.97])
def test_a_cut_off_file_is_damaged_before_it_lacks_a_pixel_size(tmp_path, kept):
    path = drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(), None)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DamagedSlideError):
        read(path, 1, 8)


@pytest.mark.parametrize(("compression", "start"), [("zlib", 50), ("jpeg", 0), ("jpeg", 1500)])
def test_garbage_in_one_tile_is_damage(tmp_path, compression, start):
    path = drawing.write_slide(tmp_path / "s.tif", drawing.biopsy(), compression=compression)
    drawing.overwrite_tile(path, 12, start, np.random.default_rng(0).bytes(600))
    with pytest.raises(DamagedSlideError, match="column 3, row 1"):
        read(path, 1, 700)


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    return drawing.write_slide(tmp_path_factory.mktemp("fuzz") / "s.tif", drawing.texture(256, 384), compression="jpeg")


@given(st.lists(st.tuples(st.integers(4, 330), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_corrupt_header_gives_a_named_failure_or_a_whole_result(small_file, changes):
    content = bytearray(small_file.read_bytes())
    for position, value in changes:
        content[position] = value
    small_file.with_stem("broken").write_bytes(content)
    with contextlib.suppress(SlideError), open_slide(small_file.with_stem("broken")) as slide:
        assert np.isfinite(find_tissue(slide).area_mm2)


def test_an_absurd_size_is_refused(slide):
    with tifffile.TiffFile(slide, mode="r+b") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(2_000_000_000)
    with pytest.raises(SlideError, match="limit is 1,000,000"):
        read(slide, 1, 8)


def test_grayscale_and_focal_stacks_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "gray.tif", drawing.biopsy()[..., 1])
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([drawing.biopsy()] * 2))
    for name, cause in (("gray.tif", "not a brightfield color"), ("stack.tif", "unsupported.*2 focal planes")):
        with pytest.raises(SlideError, match=cause):
            read(tmp_path / name, 1, 8, fallback_mpp=1)


def test_a_folder_lists_slides_and_not_their_parts(tmp_path):
    slides = ["S.SVS", "a.1.svs", "dicom/1.dcm", "m.mrxs", "pictures/p.png", "sub/b c.ome.tif"]
    others = ["._a.1.svs", "a.1.xml", "a.1.jpg", "m/x.tif", "out/results.jsonl", "out/overlays/o.png"]
    for name in slides + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert sorted(path.relative_to(tmp_path).as_posix() for path in slides_in(tmp_path)) == slides


def write_dicom_header(path, series):
    pydicom = pytest.importorskip("pydicom")
    header = pydicom.Dataset()
    header.SOPClassUID, header.SOPInstanceUID = (
        pydicom.uid.VLWholeSlideMicroscopyImageStorage,
        pydicom.uid.generate_uid(),
    )
    header.SeriesInstanceUID = f"1.2.{series}"
    header.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)


def test_a_dicom_series_is_one_slide_however_its_files_are_named(tmp_path):
    for name, series in {"a.dcm": 1, "b.DCM": 2, "c.dcm": 1, "1.2.840.5": 3, "IM0001": 3, "d.dcm": 2}.items():
        write_dicom_header(tmp_path / name, series)
    (tmp_path / "e.dcm").write_text("broken")
    (tmp_path / "README").write_text("no slide")
    assert [path.name for path in slides_in(tmp_path)] == ["1.2.840.5", "a.dcm", "b.DCM", "e.dcm"]
    assert [request.path.name for request in collect_requests([tmp_path / "c.dcm", tmp_path / "a.dcm"])] == ["a.dcm"]
    with pytest.raises(SlideError, match="damaged"):
        read(tmp_path / "a.dcm", 1, 8)


def test_other_vendors_go_through_openslide_and_give_the_same_pixels(tmp_path):
    pytest.importorskip("openslide")
    pixels = np.dstack([drawing.texture(700, 1100), np.full((700, 1100), 255, np.uint8)])
    pixels[600:] = 0
    # OpenSlide goes by a file's contents, so a TIFF under a vendor's ending takes that path.
    paths = [drawing.write_slide(tmp_path / name, pixels, extrasamples=["assocalpha"]) for name in ("s.tif", "s.ndpi")]
    for path, reader in zip(paths, ("tifffile", "OpenSlide"), strict=True):
        with open_file(path) as file:
            assert file.reader == reader
    for mpp in (1, 2, 8):
        assert difference(*(read(path, mpp, 1200 // mpp, fallback_mpp=1) for path in paths)) < 0.3
    (tmp_path / "m.mrxs").write_text("without its folder")
    with pytest.raises(SlideError, match="lacks a part"):
        read(tmp_path / "m.mrxs", 1, 8)
