"""One graded slide's page and exports."""

import base64
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from gleason_jax.errors import SlideError
from gleason_jax.files import replacing
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.reports.close_ups import most_suspicious, read_close_ups
from gleason_jax.reports.exports import class_regions, write_geojson, write_ome_tiff
from gleason_jax.reports.html import write_page
from gleason_jax.reports.overlay import CLASS_COLORS
from gleason_jax.runs.plans import file_state
from gleason_jax.runs.readers import Readers
from gleason_jax.runs.store import ResultStore, Row
from gleason_jax.slides.picture import picture_box
from gleason_jax.vocabulary import CELL_UM, CLASSES, WINDOW_CELLS

REPORT_FOLDER = "report"


@dataclass(frozen=True)
class SlideReporter:
    store: ResultStore
    readers: Readers
    close_ups: int

    def write(self, row: Row) -> str:
        """Gives the page's path within the report. Exports that exist are kept, since they may have been corrected."""
        result, folder = row.result, self.store.folder
        assert result.thresholds
        heatmap = Heatmap.load(self.store.file(result.heatmap))
        cells, probabilities = np.argwhere(heatmap.mask), heatmap.cell_probabilities
        classes = cell_classes(probabilities, result.thresholds)
        regions = class_regions(heatmap.mask, classes)
        # As with the overlay, another model or setting gives another name.
        name = Path(result.overlay).stem
        exports = {"GeoJSON for QuPath": f"qupath/{name}.geojson", "Heatmap as OME-TIFF": f"qupath/{name}.ome.tif"}
        geojson, ome_tiff = (folder / path for path in exports.values())
        if not geojson.exists():
            write_geojson(geojson, regions, heatmap, result.qupath_origin_px)
        if not ome_tiff.exists():
            write_ome_tiff(ome_tiff, heatmap)
        chosen = most_suspicious(cells, probabilities, classes, self.close_ups)
        pictures = [f"{name}-{top}-{left}.jpg" for top, left in cells[chosen].tolist()]
        rows, columns = box = picture_box(heatmap.mask)
        write_page(
            folder / REPORT_FOLDER / (page := f"slides/{row.planned.key}.html"),
            "slide.html",
            result=result,
            name=Path(result.slide).name,
            box=(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start),
            paths={label: _svg_path(polygons) for label, polygons in regions.items()},
            colors={label: "rgb({},{},{})".format(*color) for label, color in CLASS_COLORS.items()},
            percentages=base64.b64encode(
                np.nan_to_num(100 * heatmap.probabilities[box]).round().astype(np.uint8).tobytes()
            ).decode(),
            piece_corners=[np.divide(piece.box_px[:2], heatmap.pitch_px).round().tolist() for piece in result.pieces],
            close_ups=[
                {"cell": cells[n].tolist(), "label": CLASSES[classes[n]], "p": probabilities[n].tolist(), "file": file}
                for n, file in zip(chosen, pictures, strict=True)
            ],
            no_close_ups=self._write_close_ups(row, cells[chosen], pictures),
            exports=exports,
            classes=CLASSES,
            cell_um=CELL_UM,
            window_cells=WINDOW_CELLS,
        )
        return page

    def _write_close_ups(self, row: Row, cells: np.ndarray, names: list[str]) -> str:
        """Gives the reason if they cannot be had."""
        paths, slide = (
            [self.store.folder / REPORT_FOLDER / "slides" / name for name in names],
            Path(row.planned.location),
        )
        if all(path.exists() for path in paths):
            return ""
        if not (row.result.mpp and row.planned.location and file_state(slide) == row.planned.state):
            return "The slide has been moved or changed since it was graded."
        try:
            pictures = self.readers.call(read_close_ups, slide, row.result.mpp, cells)
        except SlideError as error:
            return str(error)
        for path, picture in zip(paths, pictures, strict=True):
            with replacing(path) as scratch:
                scratch.write_bytes(picture)
        return ""


def _svg_path(polygons: list[shapely.Polygon]) -> str:
    rings = (shapely.get_coordinates(ring)[:-1].astype(int) for ring in shapely.get_rings(polygons)) if polygons else ()
    return "".join(f"M{' '.join(map(str, points.ravel().tolist()))}Z" for points in rings)
