"""PANDA and SICAPv2 in the layouts that they are downloaded in."""

from dataclasses import replace
from pathlib import Path

from gleason_jax.errors import UsageError
from gleason_jax.slides.label_maps import MASK_SCHEMES
from gleason_jax.tables import read_table
from gleason_jax.training.data.source import TRAIN, Source
from gleason_jax.training.data.source_tables import row_source

# Its patches are cut at 10x and carry no pixel size.
_SICAP_MPP = 1.0


def is_panda(folder: Path) -> bool:
    return (folder / "train.csv").is_file() and (folder / "train_images").is_dir()


def panda_sources(folder: Path) -> list[Source]:
    """Some slides have no mask. They keep their grade, for the second stage."""
    sources = []
    for row in read_table(folder / "train.csv", "image_id"):
        name, site = row["image_id"], row["data_provider"].lower()
        if site not in MASK_SCHEMES:
            raise row.error(f"data_provider is '{site}'; it must be {' or '.join(MASK_SCHEMES)}.")
        mask = folder / "train_label_masks" / f"{name}_mask.tiff"
        source = row_source(row, folder / "train_images" / f"{name}.tiff")
        sources.append(replace(source, mask=mask if mask.exists() else None, mask_scheme=site, site=site))
    return sources


def is_sicap(folder: Path) -> bool:
    return (folder / "wsi_labels.xlsx").is_file() and (folder / "partition").is_dir()


def sicap_sources(folder: Path) -> list[Source]:
    """Each patch with its label from the authors' train and test tables, and its patient as the case."""
    patients = {row["slide_id"]: row["patient_id"] for row in read_table(folder / "wsi_labels.xlsx", "slide_id")}
    sources = []
    for split, table in ((TRAIN, "Train.xlsx"), ("test", "Test.xlsx")):
        for row in read_table(folder / "partition" / "Test" / table, "image_name"):
            labels = [name for name in ("nc", "g3", "g4", "g5") if row.number(name)]
            if len(labels) != 1:
                raise row.error("exactly one of NC, G3, G4 and G5 must be 1.")
            slide = row["image_name"].split("_")[0]
            if slide not in patients:
                raise UsageError(f"{folder / 'wsi_labels.xlsx'} does not list slide {slide}.")
            image = folder / "images" / row["image_name"]
            case = f"sicap-{patients[slide]}"
            sources.append(Source(image, label=labels[0], mpp=_SICAP_MPP, case=case, site="sicap", split=split))
    return sources
