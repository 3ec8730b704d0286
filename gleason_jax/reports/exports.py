"""A heatmap in the forms that QuPath and other viewers open."""

import base64
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
import tifffile
from shapely.geometry import mapping

from gleason_jax.common.files import replacing
from gleason_jax.common.vocabulary import CELL_UM, CLASSES
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.result import SlideResult
from gleason_jax.results.overlay import CLASS_COLORS

# By class, each connected region as a polygon in cells: x is the column and y the row.
Regions = dict[str, list[shapely.Polygon]]


@dataclass(frozen=True)
class Export:
    title: str
    name: str
    content: bytes

    @property
    def data_url(self) -> str:
        return f"data:application/octet-stream;base64,{base64.b64encode(self.content).decode()}"


def class_regions(mask: np.ndarray, classes: np.ndarray) -> Regions:
    """`classes` has an entry for each cell of `mask`. Cells that touch only at a corner are regions of their own."""
    cells = np.argwhere(mask)
    return {name: merged_cells(cells[classes == number]) for number, name in enumerate(CLASSES)}


def merged_cells(cells: np.ndarray) -> list[shapely.Polygon]:
    """The regions of these rows and columns, which are in reading order."""
    # Runs along a row are far fewer than cells.
    starts = np.flatnonzero((np.diff(cells, axis=0, prepend=-2) != (0, 1)).any(1))
    (rows, columns), lengths = cells[starts].T, np.diff(starts, append=len(cells))
    merged = shapely.union_all(shapely.box(columns, rows, columns + lengths, rows + 1))
    return list(shapely.get_parts(shapely.simplify(merged, 0)))


def write_exports(folder: Path, result: SlideResult, heatmap: Heatmap, regions: Regions) -> list[Export]:
    """Files that exist are kept, since they may have been corrected."""
    # As with the overlay, another model or setting gives another name.
    stem = Path(result.overlay).stem
    exports = [
        Export("GeoJSON for QuPath", f"{stem}.geojson", as_geojson(regions, heatmap, result.qupath_origin_px).encode()),
        Export("Heatmap as OME-TIFF", f"{stem}.ome.tif", as_ome_tiff(heatmap)),
    ]
    for export in exports:
        if not (path := folder / "qupath" / export.name).exists():
            with replacing(path) as scratch:
                scratch.write_bytes(export.content)
    return exports


def as_geojson(regions: Regions, heatmap: Heatmap, qupath_origin_px: tuple[int, int]) -> str:
    """Each region is an annotation of its own, so that a pathologist can change one at a time."""
    corner = np.subtract(heatmap.origin_px, qupath_origin_px)
    features = [
        {
            "type": "Feature",
            "geometry": mapping(
                shapely.transform(polygon, lambda points: (points * heatmap.pitch_px + corner).round(2))
            ),
            "properties": {"objectType": "annotation", "classification": {"name": name, "color": CLASS_COLORS[name]}},
        }
        for name, polygons in regions.items()
        for polygon in polygons
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False)


def as_ome_tiff(heatmap: Heatmap) -> bytes:
    """A float32 channel for each class and a pixel for each cell. Outside the tissue all channels are zero."""
    sizes = {f"PhysicalSize{axis}{part}": value for axis in "XY" for part, value in (("", CELL_UM), ("Unit", "µm"))}
    tifffile.imwrite(
        file := io.BytesIO(),
        np.moveaxis(np.nan_to_num(heatmap.probabilities), -1, 0),
        ome=True,
        photometric="minisblack",
        compression="zlib",
        resolution=(1e4 / CELL_UM,) * 2,
        resolutionunit="centimeter",
        metadata={"axes": "CYX", "Channel": {"Name": list(CLASSES)}, **sizes},
    )
    return file.getvalue()
