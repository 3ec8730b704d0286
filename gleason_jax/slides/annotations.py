"""Outlined regions from QuPath GeoJSON, ImageScope XML and ASAP XML, in level-0 pixels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy.interpolate import CubicSpline

from gleason_jax.errors import UsageError

ANNOTATION_SUFFIXES = (".geojson", ".json", ".xml")
UNCLASSIFIED = "unclassified"

_QUPATH_DETECTIONS = {"cell", "detection", "tile", "tmacore", "PathCellObject", "PathDetectionObject", "PathTileObject"}
_IMAGESCOPE_ELLIPSE, _IMAGESCOPE_ARROW, _IMAGESCOPE_RULER = "2", "3", "4"


@dataclass(frozen=True, eq=False)
class Region:
    """Rings are `[points, 2]` as (x, y), closed or not."""

    name: str
    outline: np.ndarray
    holes: tuple[np.ndarray, ...] = ()

    def shifted(self, by_px: tuple[int, int]) -> "Region":
        return Region(self.name, self.outline + by_px, tuple(hole + by_px for hole in self.holes))

    @property
    def outline_area(self) -> float:
        x, y = self.outline.T
        return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def read_regions(path: Path, qupath_origin_px: tuple[int, int] = (0, 0)) -> list[Region]:
    """Points, lines, measurements and cell detections are left out."""
    try:
        if path.suffix.lower() != ".xml":
            regions = [r.shifted(qupath_origin_px) for r in _geojson(json.loads(path.read_bytes()), UNCLASSIFIED)]
        elif (root := ElementTree.parse(path).getroot()).tag == "ASAP_Annotations":
            regions = list(_asap(root))
        elif root.tag == "Annotations":
            regions = list(_imagescope(root))
        else:
            raise ValueError(f"<{root.tag}> is neither ImageScope's nor ASAP's top element")
    except (OSError, ValueError, KeyError, IndexError, TypeError, AttributeError, ElementTree.ParseError) as error:
        raise UsageError(f"{path} cannot be read as annotations: {error}") from error
    return [region for region in regions if len(region.outline) >= 3]


def _ring(points: list) -> np.ndarray:
    ring = np.array([point[:2] for point in points], float).reshape(-1, 2)
    if not np.isfinite(ring).all():
        raise ValueError("a coordinate is not a finite number")
    return ring


def _geojson(node: Any, name: str) -> Iterator[Region]:
    if isinstance(node, list):
        for child in node:
            yield from _geojson(child, name)
    elif node["type"] in ("FeatureCollection", "GeometryCollection"):
        yield from _geojson(node.get("features", node.get("geometries")), name)
    elif node["type"] == "Feature":
        properties = node.get("properties") or {}
        kind = properties.get("objectType") or properties.get("object_type") or node.get("id")
        if node["geometry"] and kind not in _QUPATH_DETECTIONS:
            yield from _geojson(node["geometry"], _qupath_name(properties))
    elif node["type"] in ("Polygon", "MultiPolygon"):
        for rings in filter(None, [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]):
            yield Region(name, _ring(rings[0]), tuple(map(_ring, rings[1:])))


def _qupath_name(properties: dict[str, Any]) -> str:
    found = properties.get("classification")
    if isinstance(found, dict):
        found = found.get("name") or ": ".join(found.get("names", ()))
    return str(found or properties.get("name") or UNCLASSIFIED)


def _vertices(element: ElementTree.Element, tag: str) -> np.ndarray:
    # ASAP writes decimal commas in some locales.
    return _ring([[point.attrib[axis].replace(",", ".") for axis in "XY"] for point in element.iter(tag)])


def _imagescope(root: ElementTree.Element) -> Iterator[Region]:
    for layer in root.iter("Annotation"):
        attribute = layer.find("Attributes/Attribute")
        names = [layer.get("Name")]
        if attribute is not None:
            names += [attribute.get("Value"), attribute.get("Name", "").removeprefix("Description")]
        # The color is stored as blue, green, red.
        color = "#" + int(layer.get("LineColor", 0)).to_bytes(4, "little")[:3].hex()
        drawn = [r for r in layer.iter("Region") if r.get("Type") not in (_IMAGESCOPE_ARROW, _IMAGESCOPE_RULER)]
        holes = tuple(_imagescope_ring(region) for region in drawn if region.get("NegativeROA") == "1")
        for region in drawn:
            if region.get("NegativeROA") != "1":
                outline = _imagescope_ring(region)
                # A hole does not erase an island drawn within it.
                own = tuple(h for h in holes if Region("", h).outline_area < Region("", outline).outline_area)
                yield Region(next(filter(None, [region.get("Text"), *names]), color), outline, own)


def _imagescope_ring(region: ElementTree.Element) -> np.ndarray:
    points = _vertices(region, "Vertex")
    if region.get("Type") != _IMAGESCOPE_ELLIPSE:
        return points
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return points.mean(0) + np.ptp(points, axis=0) / 2 * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _asap(root: ElementTree.Element) -> Iterator[Region]:
    for drawn in root.iter("Annotation"):
        points, group = _vertices(drawn, "Coordinate"), drawn.get("PartOfGroup", "None")
        if drawn.get("Type") == "Spline" and len(points) >= 3:
            # The file holds only the points that the curve passes through.
            curve = CubicSpline(np.arange(len(points) + 1), np.vstack([points, points[:1]]), bc_type="periodic")
            points = curve(np.arange(0, len(points), 1 / 8))
        if drawn.get("Type") in ("Polygon", "Rectangle", "Spline"):
            yield Region(UNCLASSIFIED if group == "None" else group, points)
