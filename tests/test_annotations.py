"""Nothing that was drawn vanishes without a word."""

import json

import numpy as np
import pytest

from gleason_jax.common.errors import UsageError
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.reports.exports import as_geojson, class_regions
from gleason_jax.slides.annotations import read_regions
from gleason_jax.slides.formats import open_slide
from gleason_jax.slides.label_maps import map_annotations
from gleason_jax.slides.labels import Label, resolve_labels
from gleason_jax.slides.slide import Level, Slide
from tests.slide_files import core, page, page_of_tiles, write_pages

SLIDE = Slide((Level((1024, 512), (128, 128), (1, 1), None),), (1, 1))
# The left half is tissue.
IS_TISSUE = np.tile(np.arange(8) < 4, (4, 1))
WHOLE, INNER = (0, 0, 512, 512), (128, 128, 384, 256)


def corners(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def feature(name, box, *children, kind="annotation"):
    properties = {"objectType": kind, "classification": name and {"name": name}, "childObjects": list(children)}
    geometry = box and {"type": "Polygon", "coordinates": [corners(*box)]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def region(points, tag="Vertex", inside="", **attributes):
    vertices = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in points)
    stated = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f"<Region {stated}>{inside}<Vertices>{vertices}</Vertices></Region>"


def layers(**regions):
    drawn = (f'<Annotation Name="{name}"><Regions>{some}</Regions></Annotation>' for name, some in regions.items())
    return f"<Annotations>{''.join(drawn)}</Annotations>"


@pytest.fixture
def labelled(tmp_path):
    """The area of each label, in cells."""

    def label(content, suffix=".xml", slide=SLIDE):
        path = tmp_path / ("drawn" + (suffix if isinstance(content, str) else ".geojson"))
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        raster = map_annotations(path, {}, slide, IS_TISSUE)
        return {label: np.sum(raster == label) / 64 for label in set(raster.ravel()) - {Label.UNLABELLED}}

    return label


def test_nested_annotations_keep_their_children(labelled, caplog):
    nested = feature("benign", WHOLE, feature("GP3", INNER, feature("GP5", (128, 128, 256, 256))))
    assert labelled(feature(None, None, nested, kind="root")) == {Label.NON_TUMOR: 14, Label.GP3: 1, Label.GP5: 1}
    assert not caplog.text


@pytest.mark.parametrize("kind", ["tmaCore", "tma_core", "TMACoreObject", "detection"])
def test_a_tma_core_is_no_region_but_what_is_drawn_in_it_is(labelled, caplog, kind):
    assert labelled([feature("Tumor", WHOLE, feature("GP4", INNER), kind=kind)]) == {Label.GP4: 2}
    assert "drawn.geojson" in caplog.text and f"{kind} (1)" in caplog.text


@pytest.mark.parametrize("suffix", [".xml", ".annotations"])
def test_halo(labelled, caplog, suffix):
    shapes = [
        region([WHOLE[:2], WHOLE[2:]], "V", Type="Rectangle", NegativeROA=0),
        region(corners(*INNER), "V", Type="Polygon", NegativeROA=1),
        region([(9, 9)], "V", Type="Pin"),
        region([(9, 9), (300, 300)], "V", Type="Ruler"),
    ]
    assert labelled(layers(GP4="".join(shapes)), suffix) == {Label.GP4: 14}
    assert "points or lines (2)" in caplog.text


@pytest.mark.parametrize("kind", range(6))
def test_many_points_are_a_polygon_whatever_the_number_of_its_type(labelled, kind):
    assert labelled(layers(GP4=region([*corners(*INNER), (128, 200)], Type=kind))) == {Label.GP4: 2}


@pytest.mark.parametrize(
    "ellipse",
    [
        region([(0, 0), (512, 256)], Type=2),
        region([(0, 0), (512, 256)], "V", Type="Ellipse"),
        region([(256, 0), (512, 128), (256, 256), (0, 128)], Type=1, GeoShape="Ellipse"),
    ],
)
def test_ellipses(labelled, ellipse):
    assert labelled(layers(GP3=ellipse)) == {Label.GP3: pytest.approx(2 * np.pi, rel=0.03)}


def test_a_label_in_a_regions_own_attribute(labelled):
    described = region(corners(*INNER), inside='<Attributes><Attribute Name="1" Value="G5"/></Attributes>')
    assert labelled(layers(**{"": described})) == {Label.GP5: 2}


def test_asap_takes_its_points_in_their_stated_order_and_a_name_for_a_group(labelled):
    points = [f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(corners(*INNER))]
    drawn = f'<Annotation Name="GP4" Type="Polygon" PartOfGroup="None">{"".join(points[n] for n in (0, 2, 1, 3))}'
    assert labelled(f"<ASAP_Annotations>{drawn}</Annotation></ASAP_Annotations>") == {Label.GP4: 2}


def test_each_region_carries_only_its_own_holes(tmp_path):
    places = [(100 * column, 100 * row) for column, row in np.ndindex(20, 20)]
    rings = (
        region(corners(x + inset, y + inset, x + 90 - inset, y + 90 - inset), NegativeROA=int(inset == 10))
        for x, y in places
        for inset in (0, 10, 30)
    )
    (tmp_path / "a.xml").write_text(layers(GP3="".join(rings)))
    assert [len(found.holes) for found in read_regions(tmp_path / "a.xml")] == [1, 0] * len(places)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([feature("GP3", INNER), feature("GP4", (3000, 0, 3500, 400))], r"off the slide.*'GP4' at \(3000, 0\)"),
        ([feature("GP4", (-900, -900, -10, -10))], "off the slide"),
        ([feature("GP4", (600, 0, 1000, 400))], "no outline covers any tissue"),
        ([feature("Tumor", INNER, kind="cell")], r"outlines no region.*cell \(1\)"),
        ({"type": "LineString", "coordinates": corners(*INNER)}, "outlines no region.*lines"),
        ({"type": "Circle"}, "not a GeoJSON type"),
        (layers(GP4=region(corners(*INNER), "Point")), "outlines no region"),
        ('<Annotations><Shape><V X="1" Y="1"/></Shape></Annotations>', "in no <Annotation>"),
    ],
)
def test_a_file_whose_outlines_cannot_be_right_is_refused(labelled, content, cause):
    with pytest.raises(UsageError, match=f"drawn.*{cause}"):
        labelled(content)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([feature("GP3", INNER), feature("GP5", (600, 0, 1000, 400))], "label no tissue"),
        ([feature("GP3", INNER), feature("GP5", (1, 1, 5, 5))], "label no tissue"),
        ([feature("GP5", INNER), feature("GP3", INNER)], "label no tissue"),
        ([feature("GP3", INNER), feature("GP5", (0, 384, 512, 4000))], "mostly off the slide"),
        (layers(GP3=region(corners(*INNER)), GP4=region(corners(130, 130, 200, 200), NegativeROA=1)), "negative"),
    ],
)
def test_an_outline_that_does_nothing_is_named(labelled, caplog, content, words):
    assert labelled(content)[Label.GP3] == 2
    assert words in caplog.text and "drawn" in caplog.text


def test_a_file_with_nothing_drawn_labels_nothing(labelled):
    assert labelled({"type": "FeatureCollection", "features": []}) == labelled(layers(GP3="")) == {}


@pytest.mark.parametrize(("name", "usual"), [("HGPIN", "non-tumor"), ("ASAP", "unlabelled"), ("IDC-P", "unlabelled")])
def test_a_finding_that_is_no_pattern_gets_advice(name, usual):
    with pytest.raises(UsageError, match=f"--label '{name}={usual}'"):
        resolve_labels([name, "GP3"], {}, "a.xml")


def test_outlines_do_not_say_which_of_two_scenes_they_mean(labelled, tmp_path):
    path = write_pages(tmp_path / "s.tif", page(core(400, 500), 1), page(core(300, 600), 1))
    with open_slide(path) as slide, pytest.raises(UsageError, match="2 scenes"):
        labelled([feature("GP3", INNER)], slide=slide)


def test_geojson_counts_from_a_sparse_tiffs_first_tiles_both_ways(tmp_path):
    # The first row and the first two columns of tiles are missing.
    missing = [number for number in range(32) if number < 8 or number % 8 < 2]
    cells, drawn = np.zeros((4, 8), bool), tmp_path / "a.geojson"
    cells[2, 3] = True
    with open_slide(
        write_pages(tmp_path / "s.tif", page_of_tiles(core(512, 1024), dict.fromkeys(missing), 1))
    ) as slide:
        regions = class_regions(cells, np.array([2]))
        drawn.write_text(as_geojson(regions, Heatmap(cells, (128, 128)), slide.qupath_origin_px))
        assert read_regions(drawn)[0].box.bounds == (128, 128, 256, 256)
        np.testing.assert_array_equal(map_annotations(drawn, {}, slide, IS_TISSUE)[::8, ::8] == Label.GP4, cells)
