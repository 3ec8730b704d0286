"""Outlined regions from QuPath GeoJSON and from ImageScope, HALO and ASAP XML, in level-0 pixels."""

import functools
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from scipy.interpolate import CubicSpline

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Location

ANNOTATION_SUFFIXES = (".geojson", ".json", ".xml", ".annotations")
UNCLASSIFIED = "unclassified"
# In the GeoJSON of a review: its `origin_px` is the point of the slide that its outlines count from.
OWN_MEMBER = "gleason_jax"

_log = logging.getLogger(__name__)
_MAX_COORDINATE = 1e8
_POINT_OR_LINE = "points or lines"
# QuPath's versions spell these as tmaCore, tma_core and TMACoreObject.
_QUPATH_NON_REGION = re.compile(r"(?:path)?(cell|detection|tile|tma_?core|root)(?:object)?", re.IGNORECASE)
# ImageScope numbers its shapes, HALO names them, and converters add a `GeoShape`.
_IMAGESCOPE_SHAPES = {"1": "rectangle", "2": "ellipse"}
_OPEN_SHAPES = {"pin", "ruler", "arrow", "point", "points", "line", "polyline", "dot", "pointset", "measurement"}


@dataclass(frozen=True, eq=False)
class Region:
    """Rings are `[points, 2]` as (x, y), closed or not."""

    name: str
    outline: np.ndarray
    holes: tuple[np.ndarray, ...] = ()

    def shifted(self, by_px: tuple[int, int]) -> "Region":
        return Region(self.name, self.outline + by_px, tuple(hole + by_px for hole in self.holes))

    @functools.cached_property
    def outline_area(self) -> float:
        x, y = self.outline.T
        return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)

    @property
    def box(self) -> shapely.Polygon:
        return shapely.box(*self.outline.min(0), *self.outline.max(0))


# What a reader finds: a region, or the words for something else that was drawn.
_Drawn = Region | str


def read_regions(path: Location, qupath_origin_px: tuple[int, int] = (0, 0)) -> list[Region]:
    """Whatever else was drawn is named in a warning, or in a `UsageError` if the file has no region beside it."""
    try:
        if path.suffix.lower() in (".xml", ".annotations"):
            drawn, shift = list(_xml(ElementTree.fromstring(path.read_bytes()))), (0, 0)
        else:
            top = json.loads(path.read_bytes())
            drawn, shift = list(_geojson(top, UNCLASSIFIED)), _own_origin(top) or qupath_origin_px
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, SyntaxError) as error:
        raise UsageError(f"{path} cannot be read as annotations: {error}") from error
    regions = [found.shifted(shift) for found in drawn if isinstance(found, Region)]
    if others := Counter(found for found in drawn if isinstance(found, str)):
        listed = ", ".join(f"{kind} ({count:,})" for kind, count in others.items())
        if not regions:
            raise UsageError(
                f"{path} outlines no region. It holds only {listed}. Draw closed outlines, or leave it out."
            )
        _log.warning("%s: only closed outlines label tissue. Left out: %s.", path, listed)
    return regions


def is_from_review(path: Location) -> bool:
    """For a file that `read_regions` has read: whether it was drawn on the slide as gleason-jax lays it out."""
    return path.suffix.lower() == ".geojson" and bool(_own_origin(json.loads(path.read_bytes())))


def _own_origin(top: Any) -> tuple[int, int] | None:
    if not (isinstance(top, dict) and OWN_MEMBER in top):
        return None
    x, y = map(int, top[OWN_MEMBER]["origin_px"])
    return x, y


def _ring(points: list) -> np.ndarray:
    ring = np.array([point[:2] for point in points], float).reshape(-1, 2)
    if not (np.abs(ring) < _MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is not a finite number below {_MAX_COORDINATE:,.0f}")
    return ring


def _region(name: str, outline: np.ndarray, holes: tuple[np.ndarray, ...] = ()) -> _Drawn:
    return Region(name, outline, holes) if len(outline) >= 3 else _POINT_OR_LINE


def _geojson(node: Any, name: str) -> Iterator[_Drawn]:
    if isinstance(node, list):
        for child in node:
            yield from _geojson(child, name)
    elif node["type"] in ("FeatureCollection", "GeometryCollection"):
        yield from _geojson(node.get("features", node.get("geometries")), name)
    elif node["type"] == "Feature":
        properties = node.get("properties") or {}
        kind = properties.get("objectType") or properties.get("object_type") or node.get("id")
        if node.get("geometry") and _QUPATH_NON_REGION.fullmatch(str(kind)):
            yield f"QuPath objects of type {kind}"
        elif node.get("geometry"):
            yield from _geojson(node["geometry"], _qupath_name(properties))
        # After their parent, so that a child of the same size wins.
        yield from _geojson(properties.get("childObjects") or node.get("childObjects") or [], UNCLASSIFIED)
    elif node["type"] in ("Polygon", "MultiPolygon"):
        for rings in filter(None, [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]):
            yield _region(name, _ring(rings[0]), tuple(map(_ring, rings[1:])))
    elif node["type"] in ("Point", "MultiPoint", "LineString", "MultiLineString"):
        yield _POINT_OR_LINE
    else:
        raise ValueError(f"{node['type']!r} is not a GeoJSON type")


def _qupath_name(properties: dict[str, Any]) -> str:
    found = properties.get("classification")
    if isinstance(found, dict):
        found = found.get("name") or ": ".join(found.get("names", ()))
    return str(found or properties.get("name") or UNCLASSIFIED)


def _xml(root: ElementTree.Element) -> Iterator[_Drawn]:
    if root.tag not in ("Annotations", "ASAP_Annotations"):
        raise ValueError(f"<{root.tag}> is not the top element of ImageScope's, HALO's or ASAP's files")
    if root.find(".//Annotation") is None and root.find(".//*[@X]") is not None:
        raise ValueError("its points lie in no <Annotation>")
    for annotation in root.iter("Annotation"):
        if annotation.find(".//Region") is not None:
            yield from _layer(annotation)
        elif annotation.find(".//*[@X]") is not None:
            yield _asap(annotation)


def _outline(element: ElementTree.Element, shape: str) -> np.ndarray:
    """Goes by the points where it can, since writers number their shapes in different ways. Empty if it is open."""
    vertices = [vertex for vertex in element.iter() if vertex.tag in ("Vertex", "V", "Coordinate")]
    vertices.sort(key=lambda vertex: int(vertex.get("Order", 0)))
    # ASAP writes decimal commas in some locales.
    points = _ring([[vertex.attrib[axis].replace(",", ".") for axis in "XY"] for vertex in vertices])
    if shape in _OPEN_SHAPES or len(points) < 2:
        return points[:0]
    if shape == "ellipse" and len(points) in (2, 4):
        angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        return points.mean(0) + np.ptp(points, axis=0) / 2 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if shape == "rectangle" and len(points) == 2:
        return np.stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]], axis=1)
    if shape == "spline" and len(points) >= 3:
        # The file holds only the points that the curve passes through.
        curve = CubicSpline(np.arange(len(points) + 1), np.vstack([points, points[:1]]), bc_type="periodic")
        return curve(np.arange(0, len(points), 1 / 8))
    return points


def _asap(annotation: ElementTree.Element) -> _Drawn:
    group, name = annotation.get("PartOfGroup", "None"), annotation.get("Name", "")
    if group == "None":
        group = UNCLASSIFIED if re.fullmatch(r"(Annotation \d+)?", name) else name
    return _region(group, _outline(annotation, annotation.get("Type", "").lower()))


def _layer(layer: ElementTree.Element) -> Iterator[_Drawn]:
    """The regions of one of ImageScope's or HALO's layers. Its negative regions cut holes in them."""
    # The color is stored as blue, green, red.
    color = "#" + (int(layer.get("LineColor", 0)) & 0xFFFFFF).to_bytes(3, "little").hex()
    layer_name = (
        layer.get("Name") or _attribute(layer, "Value") or _attribute(layer, "Name").removeprefix("Description")
    )
    regions: list[Region] = []
    negatives: list[Region] = []
    for element in layer.iter("Region"):
        kind = element.get("GeoShape") or element.get("Type", "")
        outline = _outline(element, _IMAGESCOPE_SHAPES.get(kind, kind.lower()))
        found = _region(element.get("Text") or layer_name or _attribute(element, "Value") or color, outline)
        if isinstance(found, str):
            yield found
        else:
            (negatives if element.get("NegativeROA", "").lower() in ("1", "true") else regions).append(found)
    nearby, unused = shapely.STRtree([negative.box for negative in negatives]), set(negatives)
    for region in regions:
        # A hole does not erase an island drawn within it.
        holes = [negatives[at] for at in nearby.query(region.box) if negatives[at].outline_area < region.outline_area]
        unused.difference_update(holes)
        yield Region(region.name, region.outline, tuple(hole.outline for hole in holes))
    yield from ["negative regions that lie in no larger region of their layer"] * len(unused)


def _attribute(element: ElementTree.Element, field: str) -> str:
    found = element.find("Attributes/Attribute")
    return "" if found is None else found.get(field, "")
