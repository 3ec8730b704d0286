"""Taking rows out of a results folder's tables."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gleason_jax.common.errors import UsageError
from gleason_jax.common.installation import VERSION
from gleason_jax.common.locations import Location, Url, locate, name_without_secrets
from gleason_jax.grading.result import SlideResult
from gleason_jax.results.plans import Plan, Shard
from gleason_jax.results.store import ListedSlide, ResultStore


def drop_rows(folder: Path, names: Sequence[str]) -> tuple[SlideResult, ...]:
    """Drops all the named rows, or none. Their files stay, so grading such a slide again needs no network."""
    store = ResultStore(folder)
    rows = store.rows()
    by_path, by_folder, by_name = (defaultdict[Location | str, list[ListedSlide]](list) for _ in range(3))
    for row in rows:
        shown, location = locate(row.planned.slide), locate(row.planned.location or row.planned.slide)
        for index, keys in (
            (by_path, {shown, location}),
            (by_folder, {*location.parents}),
            (by_name, {shown.name, shown.stem}),
        ):
            for key in keys:
                index[key].append(row)
    chosen: dict[str, ListedSlide] = {}
    shown_names = list(map(name_without_secrets, names))
    for typed, name in zip(map(locate, names), shown_names, strict=True):
        full = replace(typed, path=typed.path.rstrip("/")) if isinstance(typed, Url) else Path(os.path.realpath(typed))
        found = by_path[typed] or by_path[full] or by_name[name]
        if len(found) > 1:
            places = " and ".join(row.planned.location or row.planned.slide for row in found[:2])
            raise UsageError(f"{name} names {len(found)} rows, such as {places}. Give the full path.")
        # An empty name, as from a shell variable that is not set, must not stand for the working folder.
        if not name or not (found := found or by_folder[full]):
            raise UsageError(f"{store.table} has no slide '{name}'. Nothing was dropped.")
        chosen |= {row.planned.key: row for row in found}
    record = {"started": datetime.now(UTC).isoformat(timespec="seconds"), "versions": {"gleason-jax": VERSION}}
    store.start(Plan("", (), dropped=tuple(chosen)), Shard(), record | {"dropped": shown_names})
    store.write_tables()
    return tuple(row.result for row in chosen.values())
