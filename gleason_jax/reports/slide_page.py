"""One graded slide's page and exports."""

import base64
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from gleason_jax.common.errors import SlideError
from gleason_jax.common.files import replacing
from gleason_jax.common.locations import locate
from gleason_jax.common.vocabulary import CELL_UM, CLASSES, WINDOW_CELLS
from gleason_jax.grading.evidence import suspicious_cells
from gleason_jax.grading.flags import SUSPICIOUS_CELLS
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import piece_cells
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.reports.close_ups import most_suspicious, read_close_ups
from gleason_jax.reports.exports import class_regions, merged_cells, write_geojson, write_ome_tiff
from gleason_jax.reports.html import write_page
from gleason_jax.results.overlay import CLASS_COLORS
from gleason_jax.results.report_pages import REPORT_FOLDER, case_page, slide_page
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.slides.identity import find_unchanged
from gleason_jax.slides.picture import picture_box
from gleason_jax.slides.readers import Readers

CSS_COLORS = {label: "rgb({},{},{})".format(*color) for label, color in CLASS_COLORS.items()}


@dataclass(frozen=True)
class SlideMap:
    """A slide's classes as a drawing whose unit is one cell, and the path of its page within the report."""

    page: str
    # x, y, width and height of the tissue's picture.
    box: tuple[int, int, int, int]
    # An SVG path for each class.
    paths: dict[str, str]
    # An SVG path around the suspicious cells of a non-tumor slide.
    suspicious: str
    # If there are several cores: the core's number and a point (x, y) for each section.
    core_labels: list[tuple[int, list[float]]]


@dataclass(frozen=True)
class SlideReporter:
    store: ResultStore
    readers: Readers
    close_ups: int

    def write(self, row: ListedSlide) -> SlideMap:
        """Writes the page and the exports. Exports that exist are kept, since they may have been corrected."""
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
        drawing = SlideMap(
            slide_page(row.planned.key),
            (columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start),
            {label: _svg_path(polygons) for label, polygons in regions.items()},
            _suspicious_path(result, heatmap),
            _core_labels(result, heatmap),
        )
        write_page(
            folder / REPORT_FOLDER / drawing.page,
            "slide.html",
            result=result,
            name=locate(result.slide).name,
            case_page=case_page(result.case),
            map=drawing,
            colors=CSS_COLORS,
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
        return drawing

    def _write_close_ups(self, row: ListedSlide, cells: np.ndarray, names: list[str]) -> str:
        """Gives the reason if they cannot be had."""
        paths = [self.store.folder / REPORT_FOLDER / "slides" / name for name in names]
        if all(path.exists() for path in paths):
            return ""
        planned = row.planned
        state = planned.checked or planned.state
        slide = planned.location and find_unchanged(
            locate(planned.location), state, row.result.content, self.store.folder, planned.manifest
        )
        if not (row.result.mpp and slide):
            return "The slide has been moved or changed since it was graded."
        try:
            pictures = self.readers.call(read_close_ups, slide, row.result.mpp, cells)
        except SlideError as error:
            return str(error)
        for path, picture in zip(paths, pictures, strict=True):
            with replacing(path) as scratch:
                scratch.write_bytes(picture)
        return ""


def _suspicious_path(result: SlideResult, heatmap: Heatmap) -> str:
    if SUSPICIOUS_CELLS not in result.flags or not result.thresholds:
        return ""
    cells = heatmap.cell_positions
    return _svg_path(merged_cells(cells[suspicious_cells(heatmap.cell_probabilities, result.thresholds, cells)]))


def _core_labels(result: SlideResult, heatmap: Heatmap) -> list[tuple[int, list[float]]]:
    """Each label lies on the first cell of its section."""
    if len(result.cores) < 2:
        return []
    starts = heatmap.cell_positions[[own[0] for own in piece_cells(heatmap)], ::-1] + 0.5
    numbered = enumerate(result.cores, start=1)
    return [(number, starts[section[0] - 1].tolist()) for number, core in numbered for section in core.sections]


def _svg_path(polygons: list[shapely.Polygon]) -> str:
    rings = (shapely.get_coordinates(ring)[:-1].astype(int) for ring in shapely.get_rings(polygons)) if polygons else ()
    return "".join(f"M{' '.join(map(str, points.ravel().tolist()))}Z" for points in rings)
