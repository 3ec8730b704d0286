"""Finding a slide of one table in another, by its path, its file name or its stem."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from gleason_jax.common.errors import UsageError
from gleason_jax.common.locations import Url, locate
from gleason_jax.slides.folders import ALL_SUFFIXES
from gleason_jax.tables import looks_like_formula


class SlideIndex:
    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._parts = names, list(map(_parts, names))
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        self._exact: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for number, parts in enumerate(self._parts):
            self._by_stem[_stem(parts[-1]).casefold()].append(number)
            self._exact[parts].append(number)

    def find(self, name: str) -> int | None:
        """The name's place, if one entry fits it. Folders and endings must agree as far as both names give them."""
        parts = _parts(name)
        fitting = self._exact.get(parts) or [
            number for number in self._by_stem.get(_stem(parts[-1]).casefold(), ()) if _fit(parts, self._parts[number])
        ]
        same_case = [number for number in fitting if _stem(self._parts[number][-1]) == _stem(parts[-1])]
        if len(found := same_case or fitting) > 1:
            raise UsageError(
                f"'{name}' could be {self._names[found[0]]} or {self._names[found[1]]}. "
                "Name it with its folder or its ending."
            )
        return found[0] if found else None


def _parts(name: str) -> tuple[str, ...]:
    # A spreadsheet keeps a name that looks like a formula behind an apostrophe.
    name = name[1:] if name.startswith("'") and looks_like_formula(name[1:]) else name
    if isinstance(url := locate(name), Url):
        # The query counts as the outermost folder, so two URLs fit only with the same one, and a file's name fits both.
        path = unicodedata.normalize("NFKC", unquote(url.path) if url.is_web else url.path)
        return f"{url.scheme}://{url.host}{url.shown_query}", *PurePosixPath(path).parts[1:]
    name = unicodedata.normalize("NFKC", name)
    parts = PurePosixPath(os.path.normpath(name.replace("\\", "/")).replace("\\", "/")).parts
    return tuple(part for part in parts if part != "..") or ("",)


def _stem(file_name: str) -> str:
    stem, ending = PurePosixPath(file_name).stem, PurePosixPath(file_name).suffix
    if ending.lower() not in ALL_SUFFIXES:
        return file_name
    return stem[:-4] if stem.lower().endswith(".ome") else stem


def _fit(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    same_folders = all(a == b for a, b in zip(one[-2::-1], other[-2::-1], strict=False))
    names = {one[-1].casefold(), other[-1].casefold()}
    return same_folders and (len(names) == 1 or any(_stem(name) == name for name in names))
