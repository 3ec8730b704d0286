"""One slide's page and exports."""

from dataclasses import dataclass, replace

import shapely

from gleason_jax.common.locations import locate
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.pieces import piece_cells
from gleason_jax.grading.result import SlideResult
from gleason_jax.grading.thresholds import cell_classes
from gleason_jax.reports.close_ups import CLOSE_UP_UM, CloseUp, plan_close_ups
from gleason_jax.reports.exports import Regions, class_regions, merged_cells, write_exports
from gleason_jax.reports.flag_places import with_flagged_cells
from gleason_jax.reports.html import write_page
from gleason_jax.reports.slide_pixels import SlidePixels, pixels_stem
from gleason_jax.reports.tile_folders import Coverage
from gleason_jax.reports.viewer_data import outlined_cells, viewer_data
from gleason_jax.results.report_pages import REPORT_FOLDER, case_page, slide_page
from gleason_jax.results.store import ListedSlide, ResultStore
from gleason_jax.slides.picture import picture_box
from gleason_jax.slides.readers import Readers


@dataclass(frozen=True)
class SlideMap:
    """A slide's classes as a drawing whose unit is one cell."""

    # x, y, width and height of the tissue's picture.
    box: tuple[int, int, int, int]
    # An SVG path for each class.
    paths: dict[str, str]
    # An SVG path around the suspicious cells of a non-tumor slide.
    suspicious: str
    # If there are several cores: the core's number and a point (x, y) for each section.
    core_labels: list[tuple[int, list[float]]]


@dataclass(frozen=True)
class ShownSlide:
    """What the other pages need of a slide. Its result has the flags that were raised while its page was made."""

    result: SlideResult
    # Its page's path within the report, or else why it has none though it should.
    page: str = ""
    problem: str = ""
    map: SlideMap | None = None
    tiles_folder: str = ""
    # Why its page lacks some of the slide's pixels.
    missing_pixels: str = ""


@dataclass(frozen=True)
class SlideReporter:
    """Without `detail_um` the pages are small: they have no tiles of the tissue."""

    store: ResultStore
    readers: Readers
    close_ups: int
    detail_um: float | None

    def write(self, row: ListedSlide) -> ShownSlide:
        result, pixels = row.result, SlidePixels(self.store, self.readers, row)
        heatmap = Heatmap.load(self.store.file(result.heatmap)) if result.grading else None
        close_ups, exports, drawing, tiles = list[CloseUp](), [], None, None
        if not heatmap:
            # It has no other picture, and only a look can tell whether tissue was missed.
            tiles = pixels.tiles(None)
        else:
            assert result.thresholds
            regions = class_regions(heatmap.mask, cell_classes(heatmap.cell_probabilities, result.thresholds))
            exports = write_exports(self.store.folder, result, heatmap, regions)
            close_ups = plan_close_ups(heatmap, result.thresholds, self.close_ups, pixels_stem(row))
            drawing = _slide_map(result, heatmap, regions) if result.case else None
            if self.detail_um:
                tiles = pixels.tiles(Coverage(with_flagged_cells(result, heatmap), heatmap.pitch_px, self.detail_um))
        tiles_problem, pictured = pixels.problem, pixels.close_ups(close_ups)
        result = replace(result, flags=pixels.flags | result.flags)
        slide = viewer_data(result, heatmap)
        slide["labels"] += [{"box": one.box, "text": one.letter, "is_framed": True} for one in close_ups]
        slide |= {
            "tiles": tiles,
            "picture": result.tissue_picture and f"../../{result.tissue_picture}",
            "message": _message(tiles_problem, bool(tiles), bool(result.tissue_picture)),
        }
        write_page(
            self.store.folder / REPORT_FOLDER / (page := slide_page(row.planned.key)),
            "slide.html",
            result=result,
            name=locate(result.slide).name,
            case_page=case_page(result.case),
            slide=slide,
            close_ups=close_ups,
            close_up_um=CLOSE_UP_UM,
            pictured=pictured,
            no_close_ups=pixels.problem if len(pictured) < len(close_ups) else "",
            exports=exports,
        )
        return ShownSlide(result, page, "", drawing, pixels.tiles_folder, pixels.problem)


def _message(problem: str, has_tiles: bool, has_picture: bool) -> str:
    if not problem:
        return ""
    if has_tiles:
        return f"What is crossed out could not be read. {problem}"
    return f"{'Only a small picture' if has_picture else 'No picture'} can be shown. {problem}"


def _slide_map(result: SlideResult, heatmap: Heatmap, regions: Regions) -> SlideMap:
    rows, columns = picture_box(heatmap.mask)
    return SlideMap(
        (columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start),
        {label: _svg_path(polygons) for label, polygons in regions.items()},
        _svg_path(merged_cells(heatmap.cell_positions[outlined_cells(result, heatmap)])),
        _core_labels(result, heatmap),
    )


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
