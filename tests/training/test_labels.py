"""From annotation files and masks to the labels of cells."""

import json

import numpy as np
import openpyxl
import pytest
import tifffile
from PIL import Image

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.annotations import read_regions
from gleason_jax.slides.labels import Label, resolve_labels
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from tests import drawing
from tests.training.lab import feature, label_grid, stored

OUTER, HOLE = (256, 128, 640, 512), (384, 256, 512, 384)
RING = [[2, 2, 2, 5, 5], [2, 5, 2, 5, 5], [2, 2, 2, 5, 5]]


def tissue_labels(path, tmp_path, **options):
    (image,) = stored([path], tmp_path / "cells", **options)
    return label_grid(image)[1:4, 2:7].tolist()


def points(tag, left, top, right, bottom):
    return "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in ((left, top), (right, top), (right, bottom), (left, bottom)))


def holed(properties):
    rings = [feature("", *box)["geometry"]["coordinates"][0] for box in (OUTER, HOLE)]
    return {"type": "Feature", "geometry": {"type": "MultiPolygon", "coordinates": [rings]}, "properties": properties}


NOT_REGIONS = [
    feature("Cell", *HOLE) | {"properties": {"objectType": "cell"}},
    feature("Ruler", *HOLE) | {"geometry": {"type": "LineString", "coordinates": [[0, 0], [9, 9], [0, 9]]}},
]


@pytest.mark.parametrize(
    "content",
    [
        holed({"classification": "GP4"}),
        [holed({"classification": {"name": "Gleason 4"}}), *NOT_REGIONS],
        {"type": "FeatureCollection", "features": [holed({"classification": {"names": ["4+3"]}})]},
        holed({"name": "g4"}),
    ],
)
def test_qupath_forms(slide, tmp_path, content):
    slide.with_suffix(".geojson").write_text(json.dumps(content), encoding="utf-8-sig")
    assert tissue_labels(slide, tmp_path) == RING


def test_imagescope_with_a_color_for_a_class_and_a_negative_region(slide, tmp_path):
    regions = "".join(
        f'<Region NegativeROA="{n}" Text=""><Vertices>{points("Vertex", *box)}</Vertices></Region>'
        for n, box in enumerate((OUTER, HOLE))
    )
    slide.with_suffix(".xml").write_text(
        f'<Annotations><Annotation LineColor="255"><Regions>{regions}</Regions></Annotation></Annotations>'
    )
    with pytest.raises(UsageError, match=r"Labels found: '#ff0000'.*--label '#ff0000=GP3'"):
        tissue_labels(slide, tmp_path)
    assert tissue_labels(slide, tmp_path, labels={"#FF0000": "GP4"}) == RING


def test_asap_where_the_smaller_region_wins(slide, tmp_path):
    shapes = [("Rectangle", "benign", HOLE), ("Polygon", "Tumor", OUTER), ("PointSet", "mitoses", OUTER)]
    drawn = "".join(
        f'<Annotation Type="{kind}" PartOfGroup="{group}">{points("Coordinate", *box)}</Annotation>'
        for kind, group, box in shapes
    )
    slide.with_suffix(".xml").write_text(f"<ASAP_Annotations>{drawn}</ASAP_Annotations>")
    assert tissue_labels(slide, tmp_path) == [[4, 4, 4, 5, 5], [4, 0, 4, 5, 5], [4, 4, 4, 5, 5]]


@pytest.mark.parametrize(
    ("name", "content"), [("a.json", "{"), ("a.json", '{"a": 1}'), ("a.xml", "<Other/>"), ("a.xml", "")]
)
def test_a_broken_annotation_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=name):
        read_regions(tmp_path / name)


def test_a_bare_digit_is_not_taken_for_a_pattern():
    assert resolve_labels(["Non-Tumor", "3+4", "Pattern 5"], {}, "x") == {"Non-Tumor": 0, "3+4": 1, "Pattern 5": 3}
    with pytest.raises(UsageError, match="unknown label '3'"):
        resolve_labels(["3"], {}, "x")


def write_mask(path, left_value, right_value, shrink=1):
    mask = np.zeros((700, 1100, 3), np.uint8)
    mask[128:512, 256:512, 0], mask[128:512, 512:768, 0] = left_value, right_value
    tifffile.imwrite(path, mask[::shrink, ::shrink], tile=(64, 64), resolution=(777, 777), resolutionunit="centimeter")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mask_scheme": "radboud"}, [0, 0, 0, 0, 5]),
        ({"mask_scheme": "karolinska"}, [0, 0, 4, 4, 5]),
        ({"labels": {"1": "GP5", "2": "GP3"}}, [3, 3, 1, 1, 5]),
    ],
)
@pytest.mark.parametrize("shrink", [1, 4])
def test_one_mask_means_what_its_scheme_says(slide, tmp_path, options, expected, shrink):
    write_mask(tmp_path / "slide_mask.tiff", 1, 2, shrink)
    assert tissue_labels(slide, tmp_path, **options) == [expected] * 3


def test_a_mask_without_a_scheme_or_of_another_shape_is_refused(slide, tmp_path):
    write_mask(tmp_path / "slide_mask.tiff", 1, 4)
    for options, cause in (({}, "--mask-scheme"), ({"mask_scheme": "karolinska"}, "unknown label '4'")):
        with pytest.raises(UsageError, match=cause):
            tissue_labels(slide, tmp_path, **options)
    tifffile.imwrite(tmp_path / "slide_mask.tiff", np.zeros((1100, 700), np.uint8))
    with pytest.raises(UsageError, match="shape"):
        tissue_labels(slide, tmp_path, mask_scheme="radboud")


def test_radbouds_stroma_between_tumor_glands_is_tumor(slide, tmp_path):
    mask = np.ones((700, 1100), np.uint8)
    mask[:, :512][np.arange(700) % 64 < 20] = 4
    Image.fromarray(mask).save(tmp_path / "slide_mask.png")
    assert tissue_labels(slide, tmp_path, mask_scheme="radboud") == [[2, 2, 0, 0, 0]] * 3


def test_changed_outlines_are_read_anew(slide, tmp_path):
    for name, label in (("GP3", 1), ("GP5", 3)):
        slide.with_suffix(".geojson").write_text(json.dumps(feature(name, *OUTER)))
        assert tissue_labels(slide, tmp_path)[0][0] == label


def test_squares_in_a_table(slide, tmp_path):
    (tmp_path / "t.csv").write_text("slide;x;y;size;label\nslide.tiff;256;128;256;GP3\nslide.tiff;768;384;128;benign\n")
    assert tissue_labels(tmp_path / "t.csv", tmp_path) == [[1, 1, 5, 5, 5], [1, 1, 5, 5, 5], [5, 5, 5, 5, 0]]


def test_class_folders(tmp_path):
    for name in ("GP3/a.png", "benign/more/b.jpg", "CaP/c.png"):
        (tmp_path / "set" / name).parent.mkdir(parents=True)
        Image.fromarray(drawing.texture(300, 340)).save(tmp_path / "set" / name)
    for options, cause in (({"mpp": 0.5}, "unknown label 'CaP'"), ({"labels": {"CaP": "tumor"}}, "no pixel size")):
        with pytest.raises(UsageError, match=cause):
            stored([tmp_path / "set"], tmp_path / "cells", **options)
    images = stored([tmp_path / "set"], tmp_path / "cells", mpp=0.5, labels={"CaP": "tumor"})
    assert [set(image.cell_labels) for image in images] == [{Label.TUMOR}, {Label.GP3}, {Label.NON_TUMOR}]
    assert images[0].pixels[:][..., 1].max() < 180, "no frame of glass"


def test_panda_as_downloaded(tmp_path):
    rows = {"a": "radboud,0,negative", "b": "karolinska,4,4+4", "c": "karolinska,2,3+4", "d": "radboud,1,3+3"}
    (tmp_path / "train.csv").write_text(
        "image_id,data_provider,isup_grade,gleason_score\n" + "".join(f"{k},{v}\n" for k, v in rows.items())
    )
    (tmp_path / "train_label_masks").mkdir()
    for name in rows:
        drawing.write_slide(tmp_path / "train_images" / f"{name}.tiff", drawing.biopsy())
        if name != "d":
            write_mask(tmp_path / "train_label_masks" / f"{name}_mask.tiff", 1, 2)
    images = stored([tmp_path], tmp_path / "cells")
    assert [(i.source.grade_group, label_grid(i)[2, 4]) for i in images] == [
        (0, 0),
        (4, Label.GP4),
        (2, Label.TUMOR),
        (1, 5),
    ]


def test_sicap_as_downloaded(tmp_path):
    header, names = (
        ["image_name", "NC", "G3", "G4", "G5", "G4C"],
        ["16B01_Block_Region_1_0_0_xini_6_yini_5.jpg", "17B02_Block_Region_0.jpg"],
    )
    (tmp_path / "partition" / "Test").mkdir(parents=True)
    (tmp_path / "images").mkdir()
    for table, rows in {
        "wsi_labels.xlsx": [
            ["slide_id", "patient_id", "Gleason_primary", "Gleason_secondary"],
            ["16B01", 7, 4, 4],
            ["17B02", 8, 0, 0],
        ],
        "partition/Test/Train.xlsx": [header, [names[0], 0, 0, 1, 0, 1]],
        "partition/Test/Test.xlsx": [header, [names[1], 1, 0, 0, 0, 0]],
    }.items():
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(tmp_path / table)
    for name in names:
        Image.fromarray(drawing.texture(512, 512)).save(tmp_path / "images" / name)
    found = [(i.source.case, i.source.split, i.cell_labels.tolist()) for i in stored([tmp_path], tmp_path / "cells")]
    assert found == [("sicap-7", "train", [2] * 16), ("sicap-8", "test", [0] * 16)]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("slide,grade\nslide.tiff,7", "line 2.*Gleason sum"),
        ("slide,split\nslide.tiff,tset", "line 2: split"),
        ("slide,mask\nslide.tiff,lost.tif", "lost.tif.*does not exist"),
        ("slide,case\nslide.tiff,a\nslide.tiff,b", "line 3.*listed before"),
        ('slide,x,y,size,label\nslide.tiff,"1,024",0,256,GP3', "thousands"),
    ],
)
def test_a_doubtful_table_gets_a_message(slide, tmp_path, table, cause):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(UsageError, match=cause):
        find_sources([tmp_path / "t.csv"], DataOptions())


def test_real_annotation_files(data):
    detections = data / "annotations" / "v0.2_cell_detection.geojson"
    with pytest.raises(UsageError, match="outlines no region"):
        read_regions(detections)
    regions = {path.name: read_regions(path) for path in (data / "annotations").iterdir() if path != detections}
    assert [region.name for region in regions["CMU-1_classification.xml"]] == ["malignant"] * 2 + ["benign"] * 2
    assert len(regions["all_shape_types.xml"]) == 3 and len(regions["v0.4plus_holed.geojson"][0].holes) == 1
    assert {region.name for region in regions["v0.5_named_unclassified.geojson"]} == {"UT", "I"}
    xml, qupath = (
        max(r.outline_area for r in regions[n])
        for n in ("TCGA-EJ-5519-01Z-00-DX1.xml", "v0.2_TCGA-EJ-5519-01Z-00-DX1.json")
    )
    assert xml == pytest.approx(qupath, rel=0.01)


def test_the_real_biopsys_mask_lies_on_its_tissue(biopsy, tmp_path):
    pytest.importorskip("imagecodecs")
    (image,) = stored([biopsy], tmp_path, mask_scheme="radboud")
    counts = np.bincount(image.cell_labels[image.is_tissue], minlength=6)
    assert counts[Label.GP4] > counts[Label.GP3] > 0 and counts[Label.UNLABELLED] < 0.3 * counts.sum()
