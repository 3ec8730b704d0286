"""Where a slide's pixel size comes from, and when it is believed."""

import functools
import re
from xml.etree import ElementTree

import tifffile

from gleason_jax.common.errors import SlideError, UsageError
from gleason_jax.slides.slide import Mpp
from gleason_jax.tables import Row, columns

# Wide enough for every slide scanner, and it leaves out the 72 to 1,200 dpi that image tools write.
PLAUSIBLE_MPP = (0.05, 20.0)

_RANGE = f"it must be {PLAUSIBLE_MPP[0]} to {PLAUSIBLE_MPP[1]:g} µm per pixel."
_UM_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1_000.0, 5: 1.0}
_UM_PER_NAMED_UNIT = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}


def is_plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def believed(stated: Mpp | None) -> Mpp | None:
    """The stated pixel size, if a scanner could have it."""
    return stated if stated and all(map(is_plausible, stated)) else None


def check_fallback(mpp: float | None) -> None:
    if mpp is not None and not is_plausible(mpp):
        raise UsageError(f"--mpp is {mpp:g}; {_RANGE}")


def mpp_in(row: Row) -> float | None:
    mpp = row.number(column := row.column(columns.MPP))
    if mpp is not None and not is_plausible(mpp):
        raise row.error(f"{column} is {row[column]}; {_RANGE}")
    return mpp


def choose_mpp(stated: Mpp | None, fallback: float | None, override: float | None) -> Mpp:
    if override is not None:
        return override, override
    if mpp := believed(stated):
        return mpp
    if fallback is not None:
        return fallback, fallback
    problem = (
        f"The slide states a pixel size of {stated[0]:.4g} × {stated[1]:.4g} µm, which no scanner has"
        if stated
        else "The slide states no pixel size"
    )
    raise SlideError(f"{problem}. Give its µm per pixel with --mpp, or in the manifest's mpp column.")


def stated_mpp(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> Mpp | None:
    """The vendor's own field comes first: the plain tags of such files often hold a default."""
    description = tiff.pages.first.description
    if match := re.search(r"\|\s*MPP\s*=\s*(\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)", description):
        mpp = float(match[1].replace(",", "."))
        return mpp, mpp
    if tiff.is_ome and (ome := _ome_mpp(ome_pixels(page))):
        return ome
    if tiff.is_philips:
        return _philips_mpp(description)
    unit = _UM_PER_TIFF_UNIT.get(page.resolutionunit)
    if unit is None and tiff.imagej_metadata:
        unit = _UM_PER_NAMED_UNIT.get(tiff.imagej_metadata.get("unit", "").replace("\\u00B5", "µ"))
    if unit is None or "XResolution" not in page.tags:
        return None
    x, y = (unit / pixels if pixels else 0.0 for pixels in page.resolution)
    return x, y


def ome_pixels(page: tifffile.TiffPage) -> ElementTree.Element | None:
    """The OME-XML element that describes the image which starts at `page`."""
    size = str(page.imagewidth), str(page.imagelength)
    images = _parsed(page.parent.pages.first.description).iterfind(".//{*}Pixels")
    alike = [pixels for pixels in images if (pixels.get("SizeX"), pixels.get("SizeY")) == size]
    own = [pixels for pixels in alike if pixels.find(f"{{*}}TiffData[@IFD='{page.treeindex[0]}']") is not None]
    return next(iter(own + alike), None)


@functools.lru_cache(maxsize=1)
def _parsed(description: str) -> ElementTree.Element:
    return ElementTree.fromstring(description)


def _ome_mpp(pixels: ElementTree.Element | None) -> Mpp | None:
    if pixels is None or not {"PhysicalSizeX", "PhysicalSizeY"} <= pixels.attrib.keys():
        return None
    x, y = (
        float(pixels.attrib[field]) * _UM_PER_NAMED_UNIT.get(pixels.get(f"{field}Unit", "µm"), 0.0)
        for field in ("PhysicalSizeX", "PhysicalSizeY")
    )
    return x, y


def _philips_mpp(description: str) -> Mpp | None:
    # Levels are listed from fine to coarse, each with its row and then column spacing in mm.
    spacing = _parsed(description).findtext(
        ".//DataObject[@ObjectType='PixelDataRepresentation']/Attribute[@Name='DICOM_PIXEL_SPACING']"
    )
    if not spacing:
        return None
    y, x = (1000 * float(value) for value in spacing.replace('"', "").split())
    return x, y
