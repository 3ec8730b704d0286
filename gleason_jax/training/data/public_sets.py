"""PANDA and SICAPv2 in the layouts that they are downloaded in."""

from dataclasses import replace

from gleason_jax.common.locations import Location
from gleason_jax.slides.buckets import Exists
from gleason_jax.slides.label_maps import MASK_SCHEMES
from gleason_jax.tables import Row, parse_rows, read_table
from gleason_jax.training.data.source import TRAIN, Source
from gleason_jax.training.data.source_tables import row_source

# Its patches are cut at 10x and carry no pixel size.
_SICAP_MPP = 1.0


def is_panda(folder: Location, exists: Exists) -> bool:
    return exists(folder / "train.csv") and exists(folder / "train_images")


def panda_sources(folder: Location, exists: Exists) -> list[Source]:
    """Some slides have no mask. They keep their grade, for the second stage."""

    def source(row: Row) -> Source:
        name = row.required("image_id")
        site = row.choice("data_provider", {name: name for name in MASK_SCHEMES}, " or ".join(MASK_SCHEMES))
        mask = folder / "train_label_masks" / f"{name}_mask.tiff"
        found = row_source(row, folder / "train_images" / f"{name}.tiff")
        return replace(found, mask=mask if exists(mask) else None, mask_scheme=site, site=site)

    return parse_rows(read_table(folder / "train.csv", "image_id"), source)


def is_sicap(folder: Location, exists: Exists) -> bool:
    return exists(folder / "wsi_labels.xlsx") and exists(folder / "partition")


def sicap_sources(folder: Location) -> list[Source]:
    """Each patch with its label from the authors' train and test tables, and its patient as the case."""
    patients = {row["slide_id"]: row["patient_id"] for row in read_table(folder / "wsi_labels.xlsx", "slide_id")}

    def source(row: Row) -> Source:
        labels = [name for name in ("nc", "g3", "g4", "g5") if row.number(name)]
        if len(labels) != 1:
            raise row.error("exactly one of NC, G3, G4 and G5 must be 1.")
        if (slide := row["image_name"].split("_")[0]) not in patients:
            raise row.error(f"{folder / 'wsi_labels.xlsx'} does not list slide {slide}.")
        image, case = folder / "images" / row["image_name"], f"sicap-{patients[slide]}"
        return Source(image, label=labels[0], mpp=_SICAP_MPP, case=case, site="sicap")

    return [
        replace(found, split=split)
        for split, table in ((TRAIN, "Train.xlsx"), ("test", "Test.xlsx"))
        for found in parse_rows(read_table(folder / "partition" / "Test" / table, "image_name"), source)
    ]
