"""From the tables and folders that a user names to sources."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.slides.annotations import ANNOTATION_SUFFIXES
from gleason_jax.slides.folders import MASK_ENDINGS, PICTURE_SUFFIXES, slides_in
from gleason_jax.slides.label_maps import MASK_SCHEMES
from gleason_jax.slides.labels import is_label_name, resolve_labels
from gleason_jax.slides.pixel_size import check_fallback
from gleason_jax.tables import TABLE_SUFFIXES
from gleason_jax.training.data import public_sets
from gleason_jax.training.data.source import DataOptions, Source
from gleason_jax.training.data.source_tables import table_sources

_NAMED = 20


def find_sources(data_sets: Sequence[Path], options: DataOptions) -> list[Source]:
    """Checks what is quick to check, so that a slip does not end a run after hours."""
    if options.mask_scheme not in (None, *MASK_SCHEMES):
        raise UsageError(f"The mask scheme is '{options.mask_scheme}'; it must be {' or '.join(MASK_SCHEMES)}.")
    check_fallback(options.mpp)
    resolve_labels(options.labels.values(), {}, "--label")
    sources: dict[str, Source] = {}
    for number, path in enumerate(data_sets):
        found = _sources_in(path, options)
        if not found:
            raise UsageError(f"There are no images in {path}.")
        names = [s.label for s in found if s.label] + [square[3] for s in found for square in s.squares]
        resolve_labels(names, options.labels, path)
        files = [file for s in found for file in (s.image, s.annotation, s.mask) if file]
        if absent := [f"{file}, named in {path}, does not exist." for file in files if not os.path.isfile(file)]:  # noqa: PTH113
            more = [f"Nor do {len(absent) - _NAMED:,} more."] * (len(absent) > _NAMED)
            raise UsageError("\n".join(absent[:_NAMED] + more))
        for source in found:
            if (key := os.path.realpath(source.image)) in sources:
                raise UsageError(f"{source.image} is given twice.")
            sources[key] = replace(source, data_set=number, mask_scheme=source.mask_scheme or options.mask_scheme)
    return list(sources.values())


def _sources_in(path: Path, options: DataOptions) -> list[Source]:
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    if not path.is_dir():
        return table_sources(path) if path.suffix.lower() in TABLE_SUFFIXES else [_with_sidecars(path)]
    if public_sets.is_panda(path):
        return public_sets.panda_sources(path)
    if public_sets.is_sicap(path):
        return public_sets.sicap_sources(path)
    return [_in_class_folder(_with_sidecars(image), path, options) for image in slides_in(path)]


def _with_sidecars(image: Path) -> Source:
    """`a.svs` takes `a.geojson`, `a.svs.geojson`, `a.xml`, `a_mask.tiff` and the like."""
    found = [
        image.with_name(name + ending)
        for name in (image.stem, image.name)
        for ending in (*ANNOTATION_SUFFIXES, *MASK_ENDINGS)
        if image.with_name(name + ending).is_file()
    ]
    if len(found) > 1:
        raise UsageError(f"{image} has both {found[0].name} and {found[1].name}. List the one to use in a table.")
    if found and found[0].name.endswith(MASK_ENDINGS):
        return Source(image, mask=found[0])
    return Source(image, annotation=found[0] if found else None)


def _in_class_folder(source: Source, root: Path, options: DataOptions) -> Source:
    folder, *rest = source.image.relative_to(root).parts
    is_picture = source.image.suffix.lower() in PICTURE_SUFFIXES
    if rest and not (source.annotation or source.mask) and (is_picture or is_label_name(folder, options.labels)):
        return replace(source, label=folder)
    return source
