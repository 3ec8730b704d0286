"""A run's folder. Journals record plans and finished slides, and the tables are made from those.

Nothing is locked, since locks fail on many shared file systems. Files appear whole under names that depend on
what they were made from, a slide's journal line comes last, and each shard has a journal of its own.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import digest, replacing
from gleason_jax.common.locations import local_path
from gleason_jax.grading.result import SlideResult
from gleason_jax.results import journal, report_pages
from gleason_jax.results.plans import Plan, PlannedSlide, Shard
from gleason_jax.results.run import Run
from gleason_jax.results.slide_files import FILES, FinishedSlide
from gleason_jax.results.tables import TABLES, write_tables
from gleason_jax.slides.folders import RESULTS_MARKER
from gleason_jax.tables import TABLE_SUFFIXES

NOT_GRADED_YET = "Not graded yet:"
_TABLE_TRIES = 3
_ALL_TABLES_MARK = "plans/has-cores-table"


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    result: SlideResult
    # One of a `PlannedSlide`'s sources.
    source: str = ""
    # Bytes of each of the result's files.
    sizes: dict[str, int] = field(default_factory=dict)
    time: float = 0.0
    # The `PlannedSlide`'s, from which its source was made.
    state: str = ""


@dataclass(frozen=True)
class ListedSlide:
    """A slide as the tables show it. `entry` is `None` while `shard` has still to grade it."""

    planned: PlannedSlide
    result: SlideResult
    entry: Entry | None
    shard: Shard = Shard()


_ENTRY, _PLAN = TypeAdapter(Entry), TypeAdapter(Plan)


class ResultStore:
    """Slides of earlier runs stay in the tables. For each slide, the last plan that names it decides what is shown."""

    def __init__(self, folder: Path) -> None:
        if not (folder / RESULTS_MARKER).is_file():
            raise UsageError(f"{folder} holds no results of gleason-jax: it has no {RESULTS_MARKER}.")
        self.folder, self.table = folder, folder / TABLES[0]
        self._journal = folder / RESULTS_MARKER
        self._lengths = self._read()

    @classmethod
    def create(cls, folder: Path) -> Self:
        """Opens the folder, and makes it if need be."""
        folder = local_path(folder)
        check_absent(folder, TABLES, unless=RESULTS_MARKER)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / RESULTS_MARKER).open("ab").close()
        except OSError as error:
            raise UsageError(f"Results cannot be written to {folder}: {error.strerror}.") from error
        return cls(folder)

    def start(self, plan: Plan, shard: Shard, description: Mapping[str, object]) -> None:
        self._claim_tables()
        if report_pages.is_unrecorded(self.folder):
            report_pages.record_pages(self.folder, results_by_key(self.rows()))
        if shard.count > 1:
            self._journal = self.folder / "shards" / f"{shard.number}-of-{shard.count}.jsonl"
            self._journal.parent.mkdir(exist_ok=True)
        text = json.dumps({"format_version": journal.FORMAT_VERSION, **asdict(plan)})
        with replacing(path := self.folder / "plans" / f"{digest(text)}.json") as scratch:
            scratch.write_text(text)
        journal.append(self._journal, {"run": description, "plan": path.stem})

    def end(self, summary: Mapping[str, object]) -> None:
        journal.append(self._journal, {"end": summary})

    def whole_entries(self, planned: PlannedSlide) -> Iterator[Entry]:
        """Newest first: results from the same slide, settings and networks, whose files are all in place."""
        for entry in reversed(self._entries.get(planned.key, ())):
            if entry.source in planned.sources and all(self._size(path) == size for path, size in entry.sizes.items()):
                yield entry

    def add(self, planned: PlannedSlide, source: str, finished: FinishedSlide) -> SlideResult:
        result, paths = finished.result, dict[str, Any]()
        for kind, content in finished.contents.items():
            (folder, ending), version = (
                FILES[kind],
                digest(source, result.precision, kind == "overlay" and result.model),
            )
            paths[kind] = f"{folder}/{planned.key}-{version[:8]}{ending}"
            with replacing(self.folder / paths[kind]) as scratch:
                scratch.write_bytes(content)
        result = replace(result, **paths)
        sizes = {path: self._size(path) for path in self._files(result)}
        made_from = {"key": planned.key, "source": source, "state": planned.state}
        journal.append(self._journal, {**made_from, "sizes": sizes, "result": asdict(result)})
        # A slide that cannot be read today may be readable tomorrow, and then its old files answer again.
        if result.status != "failed":
            for path in {
                path for old in self._entries.get(planned.key, ()) for path in self._files(old.result)
            } - sizes.keys():
                self.file(path).unlink(missing_ok=True)
        return result

    def newest(self, planned: PlannedSlide) -> Entry:
        return self._entries[planned.key][-1]

    def last_read(self, key: str) -> Entry | None:
        """A row's newest result that is no failure."""
        return next((entry for entry in reversed(self._entries.get(key, ())) if entry.result.status != "failed"), None)

    def file(self, path: str) -> Path:
        """A result's file. A journal from elsewhere cannot point outside the folder."""
        if Path(path).parent.as_posix() not in {folder for folder, _ in FILES.values()}:
            raise UsageError(f"The journal in {self.folder} names {path}, which is none of its files.")
        return self.folder / path

    def with_files(self, result: SlideResult) -> SlideResult:
        """The result as Python programs get it. It finds its files whatever their working folder becomes."""
        return result.with_files(
            {kind: self.file(path).absolute() for kind in FILES if (path := getattr(result, kind))}
        )

    def as_run(self, rows: Sequence[ListedSlide], slides: Iterable[SlideResult] | None = None) -> Run:
        """A run that left the tables with `rows`. Its own `slides` are all of them by default."""
        listed = tuple(self.with_files(row.result) for row in rows)
        own = listed if slides is None else tuple(map(self.with_files, slides))
        return Run(own, self.folder, missing_shards=tuple(map(str, self.missing_shards(rows))), listed=listed)

    def is_outdated(self) -> bool:
        """Whether anything has been added to the folder since it was opened."""
        return self._journal_lengths() != self._lengths

    def rows(self) -> list[ListedSlide]:
        """In the order in which the slides were first named."""
        plans = {name: self._load_plan(name) for name in dict.fromkeys(self._plan_names)}
        rows = {
            key: ListedSlide(PlannedSlide(key, entry.result.slide, None, (entry.source,) * 2), entry.result, entry)
            for key, (*_, entry) in self._entries.items()
        }
        unplanned = [key for key, entries in self._entries.items() if not entries[0].source]
        order = dict.fromkeys([*unplanned, *(planned.key for plan in plans.values() for planned in plan.slides), *rows])
        for name in reversed(dict.fromkeys(reversed(self._plan_names))):
            for position, planned in enumerate(plans[name].slides):
                if planned.case is None and planned.key in rows:
                    earlier = rows[planned.key].planned
                    planned = replace(planned, case=earlier.case, manifest=planned.manifest or earlier.manifest)
                rows[planned.key] = self._row(plans[name], planned, Shard.of(position, plans[name].shards))
            for key in rows.keys() & plans[name].uncased:
                planned = replace(rows[key].planned, case="", manifest="")
                rows[key] = replace(rows[key], planned=planned, result=planned.shown(rows[key].result))
            for key in plans[name].dropped:
                rows.pop(key, None)
        return [rows[key] for key in order if key in rows]

    def write_tables(self) -> list[ListedSlide]:
        self._claim_tables()
        for _ in range(_TABLE_TRIES):
            lengths = self._read()
            rows = self.rows()
            self._publish(rows)
            # Another run may have finished meanwhile, and its fuller tables must not stay overwritten.
            if lengths == self._journal_lengths():
                break
        return rows

    @staticmethod
    def missing_shards(rows: Sequence[ListedSlide]) -> list[Shard]:
        return sorted({row.shard for row in rows if not row.entry and row.shard.count > 1})

    def _publish(self, rows: Sequence[ListedSlide]) -> None:
        write_tables(self.folder, [row.result for row in rows])
        report_pages.withdraw_stale_pages(self.folder, results_by_key(rows))

    def _files(self, result: SlideResult) -> list[str]:
        return [path for kind in FILES if (path := getattr(result, kind))]

    def _claim_tables(self) -> None:
        # Version 0.1 wrote only the first table and no plans, so in its folders the others would be the user's.
        check_absent(self.folder, TABLES[1:], unless="plans")
        # Version 0.2 wrote all but the last.
        check_absent(self.folder, TABLES[-1:], unless=_ALL_TABLES_MARK)
        (self.folder / "plans").mkdir(exist_ok=True)
        (self.folder / _ALL_TABLES_MARK).touch()

    def _row(self, plan: Plan, planned: PlannedSlide, shard: Shard) -> ListedSlide:
        answers = [e for e in self._entries.get(planned.key, ()) if plan.is_answered(planned, e.source, e.result)]
        if answers:
            result = answers[-1].result
        else:
            cause = f"shard {shard} has not finished" if shard.count > 1 else "the run has not come to it"
            result = SlideResult(planned.slide, "failed", plan.model, "", f"{NOT_GRADED_YET} {cause}.")
        return ListedSlide(planned, planned.shown(result), answers[-1] if answers else None, shard)

    def _read(self) -> dict[Path, int]:
        lengths, runs, entries = self._journal_lengths(), [], []
        for path in lengths:
            for line in journal.read(path):
                if "key" in line:
                    try:
                        entries.append(_ENTRY.validate_python(line))
                    except ValidationError:
                        # Damaged beyond a cut-off end. The slide is graded again.
                        continue
                elif "run" in line:
                    runs.append((line.get("time", 0), line.get("plan"), line["run"]))
        self._plan_names: list[str] = [name for _, name, _ in sorted(runs, key=lambda run: run[0]) if name]
        self._runs: dict[str, dict[str, Any]] = {name: run for _, name, run in runs if name}
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.time):
            self._entries[entry.key].append(entry)
        return lengths

    def _journal_lengths(self) -> dict[Path, int]:
        paths = self.folder / RESULTS_MARKER, *sorted(self.folder.glob("shards/*.jsonl"))
        return {path: path.stat().st_size for path in paths}

    def _load_plan(self, name: str) -> Plan:
        """Without its plan, a run's results are still shown."""
        try:
            fields = json.loads((self.folder / "plans" / f"{name}.json").read_bytes())
            plan = _PLAN.validate_python(fields)
        except (FileNotFoundError, ValueError):
            return Plan("", ())
        return plan if "dropped" in fields else _with_manifest(plan, self._runs[name])

    def _size(self, path: str) -> int | None:
        try:
            return self.file(path).stat().st_size
        except OSError:
            return None


def results_by_key(rows: Sequence[ListedSlide]) -> dict[str, SlideResult]:
    return {row.planned.key: row.result for row in rows}


def _with_manifest(plan: Plan, run: Mapping[str, Any]) -> Plan:
    """A plan of release 0.2.0 does not say which manifest listed a slide, but its run's arguments may."""
    inputs = (run.get("arguments") or {}).get("inputs", ())
    tables = [name for name in inputs if Path(name).suffix.lower() in TABLE_SUFFIXES]
    if len(tables) != 1:
        return plan
    manifest = os.path.realpath(Path(run["working_folder"], tables[0]))
    listed = (replace(s, manifest=manifest) if len(inputs) == 1 or s.case is not None else s for s in plan.slides)
    return replace(plan, slides=tuple(listed))


def check_absent(folder: Path, names: Sequence[str], unless: str) -> None:
    """Raises `UsageError` if one of the files is there without the mark `unless`, which would show it to be ours."""
    for name in names:
        # In this order, because a run that started in the same instant writes its mark before any table.
        if os.path.exists(folder / name) and not os.path.exists(folder / unless):
            raise UsageError(f"{folder / name} was not written by gleason-jax and would be lost. Choose another --out.")
