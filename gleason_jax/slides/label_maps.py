"""Regions and masks as a coarse raster of labels over the slide's grid of cells."""

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import shapely
import tifffile
from PIL import Image, ImageDraw
from scipy import ndimage

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location
from gleason_jax.common.remote.file import on_disk
from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.slides.annotations import Region, is_from_review, read_regions
from gleason_jax.slides.labels import Label, resolve_labels
from gleason_jax.slides.slide import Mpp, Slide
from gleason_jax.slides.tiff_tiles import mask_values

LABELS_A_CELL = 8
LABEL_UM = CELL_UM / LABELS_A_CELL

MASK_SCHEMES = {
    "radboud": {"0": "unlabelled", "1": "stroma", "2": "benign", "3": "GP3", "4": "GP4", "5": "GP5"},
    "karolinska": {"0": "unlabelled", "1": "benign", "2": "tumor"},
}
_log = logging.getLogger(__name__)
_MASK_VALUES_AT_ONCE = 200_000
_RADBOUD_STROMA = 1
_STROMA_OF_TUMOR_UM = 48


def map_annotations(path: Location, renamed: Mapping[str, str], slide: Slide, is_tissue: np.ndarray) -> np.ndarray:
    """Draws an annotation file's outlines as `Label` values `[rows × 8, columns × 8]`.

    Outlines that label nothing get a warning or a `UsageError`.
    """
    regions = read_regions(path, slide.qupath_origin_px)
    if len(slide.pyramids) > 1 and not is_from_review(path):
        _check_one_scene(slide, path)
    labels = resolve_labels((region.name for region in regions), renamed, path)
    width, height = slide.size_px
    shares = np.array([_share_within(region.box, shapely.box(0, 0, width, height)) for region in regions])
    advice = "Check that they were drawn on this slide, in its level-0 pixels."
    if outside := [region for region, share in zip(regions, shares, strict=True) if not share]:
        raise UsageError(f"{path}: outlines lie off the slide's {width} × {height} px: {_listed(outside)}. {advice}")
    owners = _owners(regions, slide.mpp, is_tissue.shape)
    owned = _tissue_owned(owners, len(regions), is_tissue)
    if regions and not owned.any():
        raise UsageError(f"{path}: no outline covers any tissue: {_listed(regions)}. {advice}")
    for is_odd, words in (
        (owned == 0, "label no tissue, since they lie on glass, lie under smaller ones or are too thin"),
        (shares < 0.5, "lie mostly off the slide"),
    ):
        if is_odd.any():
            _log.warning("%s: some outlines %s: %s.", path, words, _listed(list(itertools.compress(regions, is_odd))))
    return _labelled(owners, regions, labels)


def map_regions(
    regions: Sequence[Region], renamed: Mapping[str, str], slide: Slide, grid: tuple[int, ...], where: object
) -> np.ndarray:
    """Draws regions as `Label` values `[rows × 8, columns × 8]`. Where they overlap, the smaller one wins."""
    _check_one_scene(slide, where)
    labels = resolve_labels((region.name for region in regions), renamed, where)
    return _labelled(_owners(regions, slide.mpp, grid), regions, labels)


def labels_tissue(regions: Sequence[Region], mpp: Mpp, is_tissue: np.ndarray) -> np.ndarray:
    """For each region, whether `map_annotations` would give its label to any of the tissue."""
    return _tissue_owned(_owners(regions, mpp, is_tissue.shape), len(regions), is_tissue) > 0


def _tissue_owned(owners: np.ndarray, count: int, is_tissue: np.ndarray) -> np.ndarray:
    return np.bincount(owners[_per_label(is_tissue)], minlength=count + 1)[1:]


def _check_one_scene(slide: Slide, where: object) -> None:
    if (count := len(slide.pyramids)) > 1:
        raise UsageError(
            f"{where}: the slide holds {count} scenes, and the labels do not say which one they belong to. "
            "Export that scene as a slide of its own."
        )


def _share_within(box: shapely.Polygon, slide: shapely.Polygon) -> float:
    return (box & slide).area / box.area if box.area else float(slide.intersects(box))


def _listed(regions: Sequence[Region]) -> str:
    places = ["{!r} at ({:.0f}, {:.0f})".format(region.name, *region.outline[0]) for region in regions[:3]]
    return ", ".join(places) + (f" and {len(regions) - 3:,} more" if len(regions) > 3 else "")


def _per_label(cells: np.ndarray) -> np.ndarray:
    return cells.repeat(LABELS_A_CELL, 0).repeat(LABELS_A_CELL, 1)


def _labelled(owners: np.ndarray, regions: Sequence[Region], labels: Mapping[str, Label]) -> np.ndarray:
    return np.array([Label.UNLABELLED, *(labels[region.name] for region in regions)], np.uint8)[owners]


def _owners(regions: Sequence[Region], mpp: Mpp, grid: tuple[int, ...]) -> np.ndarray:
    """For each place, the number of the region that labels it, from 1, or 0."""
    raster = Image.new("I", (grid[1] * LABELS_A_CELL, grid[0] * LABELS_A_CELL))
    scale = np.divide(mpp, LABEL_UM)
    for number, region in sorted(enumerate(regions, 1), key=lambda numbered: -numbered[1].outline_area):
        outline = region.outline * scale
        corner, end = (np.clip(edge, 0, raster.size).astype(int) for edge in (outline.min(0), outline.max(0) + 1))
        if (end <= corner).any():
            continue
        # Pillow fills every pixel that an outline touches, so it draws finer and the centers are kept.
        inside = Image.new("1", tuple((5 * (end - corner)).tolist()))
        for ring, fill in ((region.outline, 1), *((hole, 0) for hole in region.holes if len(hole) >= 3)):
            ImageDraw.Draw(inside).polygon((5 * (ring * scale - corner)).ravel().tolist(), fill)
        centers = inside.resize(tuple((end - corner).tolist()), Image.Resampling.NEAREST)
        raster.paste(number, tuple(corner.tolist()), centers)
    return np.asarray(raster)


def map_mask(
    path: Location,
    scheme: str | None,
    renamed: Mapping[str, str],
    slide: Slide,
    wanted: np.ndarray,
    on_tile: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """Reads a mask at the `wanted` cells, as `Label` values `[rows × 8, columns × 8]`.

    The mask covers the slide, whatever pixel size it states. `on_tile` is called as its tiles are decoded.
    """
    _check_one_scene(slide, path)
    rows, columns = np.nonzero(_per_label(wanted))
    fractions = (np.stack([columns, rows], axis=1) + 0.5) * LABEL_UM / slide.size_um
    on_slide = (fractions < 1).all(1)
    places = rows[on_slide], columns[on_slide]
    values = _read_mask(path, fractions[on_slide], slide, on_tile)
    found, which = np.unique(values, return_inverse=True)
    if scheme is None and not any(name.isdigit() for name in renamed):
        raise UsageError(
            f"{path} holds the values {found.tolist()}, which mean different things in different data sets. "
            "Give --mask-scheme radboud or karolinska, or map each value, as in --label 1=non-tumor."
        )
    labels = resolve_labels(map(str, found), MASK_SCHEMES[scheme] if scheme else {"0": "unlabelled", **renamed}, path)
    raster = np.full(np.multiply(wanted.shape, LABELS_A_CELL), Label.UNLABELLED, np.uint8)
    raster[places] = np.array([labels[str(value)] for value in found], np.uint8)[which]
    if scheme == "radboud":
        is_stroma = np.zeros(raster.shape, bool)
        is_stroma[places] = values == _RADBOUD_STROMA
        _join_stroma_to_tumor(raster, is_stroma)
    return raster


def _read_mask(path: Location, fractions: np.ndarray, slide: Slide, on_tile: Callable[[], None]) -> np.ndarray:
    def pixels_in(size_px: tuple[int, int]) -> np.ndarray:
        width, height = slide.size_px
        if abs(size_px[0] * height / width - size_px[1]) > max(2, 0.01 * size_px[1]):
            raise ValueError(f"its {size_px[0]} × {size_px[1]} px do not have the slide's shape, {width} × {height}")
        return (fractions * size_px).astype(int)

    try:
        if path.suffix.lower() == ".png":
            with on_disk(path) as file, Image.open(file) as image:
                x, y = pixels_in(image.size).T
                return np.atleast_3d(np.asarray(image))[y, x, 0].astype(int)
        with on_disk(path) as file, tifffile.TiffFile(file) as tiff:
            page = tiff.pages.first
            pixels = pixels_in((page.imagewidth, page.imagelength))
            values = np.zeros(len(pixels), int)
            for start in range(0, len(pixels), _MASK_VALUES_AT_ONCE):
                some = slice(start, start + _MASK_VALUES_AT_ONCE)
                values[some] = mask_values(page, pixels[some])
                on_tile()
            return values
    except Exception as error:  # Every codec has error types of its own.
        raise UsageError(f"{path} cannot be used as a mask: {error}") from error


def _join_stroma_to_tumor(raster: np.ndarray, is_stroma: np.ndarray) -> None:
    """Radboud marks only the glands. By area alone, most cells of a tumor would be called non-tumor."""
    is_tumor = np.isin(raster, (Label.GP3, Label.GP4, Label.GP5))
    if is_tumor.any() and is_stroma.any():
        distance, nearest = ndimage.distance_transform_edt(~is_tumor, return_indices=True)
        joined = is_stroma & (distance * LABEL_UM <= _STROMA_OF_TUMOR_UM)
        raster[joined] = raster[tuple(nearest[:, joined])]
