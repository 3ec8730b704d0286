"""Relabelled regions as shapes, and as the annotation file that training reads."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from shapely.geometry import mapping

from gleason_jax.common.vocabulary import CELL_UM, CLASSES, NON_TUMOR
from gleason_jax.grading.heatmap import Heatmap
from gleason_jax.grading.thresholds import Thresholds, cell_classes
from gleason_jax.reports.exports import merged_cells
from gleason_jax.results.overlay import CLASS_COLORS
from gleason_jax.results.verdicts import Relabelled
from gleason_jax.slides.annotations import OWN_MEMBER, Region
from gleason_jax.slides.label_maps import labels_tissue

# Each is a label with a polygon in level-0 pixels. No two overlap.
Shapes = list[tuple[str, shapely.Polygon]]

_FORMAT_VERSION = 1
# Shapes are snapped to this grid, which keeps them valid when they are written as text.
_GRID_PX = 0.01


def model_region_at(heatmap: Heatmap, thresholds: Thresholds, x_px: float, y_px: float) -> list[list]:
    """The rings around the touching cells of one pattern at a point, or around one non-tumor cell. None on glass."""
    point = (np.array([x_px, y_px]) - heatmap.origin_px) / heatmap.pitch_px
    cells, classes = heatmap.cell_positions, cell_classes(heatmap.cell_probabilities, thresholds)
    if not (is_here := (cells == np.floor(point[::-1])).all(1)).any():
        return []
    (own,) = classes[is_here]
    regions = merged_cells(cells[is_here if own == NON_TUMOR else classes == own])
    region = next(one for one in regions if one.contains(shapely.Point(np.floor(point) + 0.5)))
    rings = (shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(region))
    return [(ring * heatmap.pitch_px + heatmap.origin_px).round(2).tolist() for ring in rings]


def merged_shapes(by_reader: Iterable[Sequence[Relabelled]], slide_px: Sequence[float] | None = None) -> Shapes:
    """Among one reader's regions the smaller wins. Where two readers give different labels, there is none."""
    parts = defaultdict(list)
    for regions in by_reader:
        for label, shape in _without_overlap(regions):
            parts[label].append(shape)
    whole = {label: shapely.union_all(parts[label], grid_size=_GRID_PX) for label in CLASSES if label in parts}
    shapes = []
    for label, shape in whole.items():
        others = shapely.union_all([one for name, one in whole.items() if name != label], grid_size=_GRID_PX)
        own = _area_of(shape.difference(others, grid_size=_GRID_PX))
        own = _area_of(own.intersection(shapely.box(0, 0, *slide_px), grid_size=_GRID_PX)) if slide_px else own
        shapes += [(label, polygon) for polygon in own.geoms]
    return shapes


def on_tissue(shapes: Shapes, heatmap: Heatmap) -> Shapes:
    """Those that label some of the graded tissue."""
    regions = [
        Region(label, np.array(shape.exterior.coords), tuple(np.array(hole.coords) for hole in shape.interiors))
        for label, shape in shapes
    ]
    width_px, height_px = heatmap.pitch_px
    is_used = labels_tissue(regions, (CELL_UM / width_px, CELL_UM / height_px), heatmap.mask)
    return [shape for shape, used in zip(shapes, is_used, strict=True) if used]


def as_geojson(shapes: Shapes, qupath_origin_px: tuple[int, int]) -> str:
    """Counted from QuPath's corner. The file names that corner, so that training need not work it out again."""
    features = [
        {
            "type": "Feature",
            "geometry": mapping(shapely.transform(shape, lambda points: (points - qupath_origin_px).round(2))),
            "properties": {"objectType": "annotation", "classification": {"name": label, "color": CLASS_COLORS[label]}},
        }
        for label, shape in shapes
    ]
    own = {"format_version": _FORMAT_VERSION, "origin_px": qupath_origin_px}
    return json.dumps({"type": "FeatureCollection", "features": features, OWN_MEMBER: own})


def _without_overlap(regions: Sequence[Relabelled]) -> list[tuple[str, shapely.MultiPolygon]]:
    # Of two that are as large, the later wins.
    drawn = sorted(((region.label, _inside(region)) for region in reversed(regions)), key=lambda one: one[1].area)
    shapes = np.array([shape for _, shape in drawn], object)
    nearby, parts = shapely.STRtree(shapes), list[tuple[str, shapely.MultiPolygon]]()
    for number, (label, shape) in enumerate(drawn):
        smaller = shapely.union_all(shapes[[at for at in nearby.query(shape) if at < number]], grid_size=_GRID_PX)
        parts.append((label, _area_of(shape.difference(smaller, grid_size=_GRID_PX))))
    return parts


def _inside(region: Relabelled) -> shapely.MultiPolygon:
    """A stroke may cross itself."""
    inside = shapely.MultiPolygon()
    for ring in region.rings:
        enclosed = _area_of(shapely.make_valid(shapely.Polygon(ring)))
        inside = _area_of(inside.symmetric_difference(enclosed, grid_size=_GRID_PX))
    return inside


def _area_of(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Without the lines and points that are left where an area has collapsed."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon([part for part in parts if part.area])
