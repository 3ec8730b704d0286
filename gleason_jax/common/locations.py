"""Where a slide or a table lies: on disk, or at a URL. Only a `Url`'s `address` and `login` can hold a secret."""

import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal, TypeVar
from urllib.parse import quote, unquote

from gleason_jax.common import queries
from gleason_jax.common.errors import UsageError

if TYPE_CHECKING:
    from gleason_jax.common.remote.file import RemoteFile

SCHEMES = ("s3", "gs", "https", "http")

# A password that was typed without escapes may hold any sign, so only a port tells `host:80/a@b` from a login.
_LOGIN = r"[^/?#]*(?=@)|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^?]*?(?:\?[^=]*?)?(?=@[^@/]*(?:/|$))"
# `Path` makes one slash of the two.
_URL = re.compile(
    rf"(?P<scheme>[a-z][a-z0-9+]+(?=://)|{'|'.join(SCHEMES)})://?(?:(?P<login>{_LOGIN})@)?(?P<host>[^/?#]*)(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_URL_IN_TEXT = re.compile(
    rf"(?:\b[a-z][a-z0-9+]{{1,15}}://|\b(?:{'|'.join(SCHEMES)}):/)[^\s\"<>]*[^\s\"<>.,:;)']", re.I
)
# Among the names of files and of a bucket's objects, a question mark alone starts no query.
_QUERY_START = re.compile(r"\?(?=[\w.%\[\]-]+=)")
_QUERY_IN_TEXT = re.compile(rf"{_QUERY_START.pattern}([^\s\"<>]*)")
_ALIASES = {"gcs": "gs", "s3a": "s3"}


@dataclass(frozen=True)
class Url:
    """A file or a folder on a server. It has those parts of `Path` that only read, and it is no `os.PathLike`.

    As text it has no credentials and no signature, and two that read the same are equal.
    """

    scheme: str
    host: str
    # Empty or from a slash. A bucket's is plain text, and a web server's has escapes.
    path: str
    query: str = field(default="", compare=False)
    # "user:password", with escapes.
    login: str = field(default="", compare=False)
    # What is shown of the query.
    shown_query: str = ""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}{self.shown_query}"

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    @property
    def address(self) -> str:
        """What a server is asked for. Never show or store it."""
        return f"{self.scheme}://{self.host}{self.path}{'?' * bool(self.query)}{self.query}"

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def name(self) -> str:
        name = PurePosixPath(self.path).name
        return (unquote(name).rpartition("/")[2] if self.is_web else name) or self.host

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix if self.path.strip("/") else ""

    @property
    def parent(self) -> "Url":
        """It keeps the login, and a token that may be good for other files."""
        path = posixpath.dirname(self.path.rstrip("/")).rstrip("/")
        return replace(self, path=path, query=queries.for_neighbors(self.query), shown_query="")

    @property
    def parents(self) -> list["Url"]:
        return [self.parent, *self.parent.parents] if self.path.strip("/") else []

    def __truediv__(self, relative: str) -> "Url":
        """`relative` is a file's name or a link's text. From a slash, it counts from the server's or bucket's top."""
        name, *own_query = _QUERY_START.split(relative, maxsplit=1)
        if self.is_web:
            name = quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", name), safe="/%:@!$&'()*+,;=", errors="surrogateescape")
        path = "/" + posixpath.normpath(posixpath.join(self.path or "/", name)).lstrip("/")
        query = own_query[0] if own_query else self.query
        return replace(self, path=path, query=query, shown_query=queries.shown(path, query))

    def with_name(self, name: str) -> "Url":
        return self.parent / (quote(name, errors="surrogateescape") if self.is_web else name)

    def absolute(self) -> "Url":
        return self

    def told_apart(self) -> "Url":
        """For one of several files whose URLs differ only in what looks like a signature."""
        query = f"{self.query}&credential={self.login.partition(':')[0]}"
        return replace(self, shown_query=queries.shown(self.path, query, drops_signature=False))

    @property
    def unmarked(self) -> str:
        """Its text without the hash, which changes when a signature of an unknown kind is renewed."""
        return queries.split_mark(str(self))[0]

    def open(self, mode: Literal["rb"]) -> "RemoteFile":
        from gleason_jax.common.remote.file import RemoteFile

        return RemoteFile(self)

    def read_bytes(self) -> bytes:
        from gleason_jax.common.remote.file import read_whole

        return read_whole(self)


Location = Path | Url
AnyLocation = TypeVar("AnyLocation", bound=Location)


def locate(name: "str | os.PathLike[str] | Url") -> Location:
    """What a user typed, or what `str` or `full_name` made of a location."""
    if isinstance(name, Url):
        return name
    text = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    if not (found := _URL.fullmatch(text.strip())):
        return Path(text)
    scheme, rest = found["scheme"].lower(), found["rest"]
    if scheme == "file":
        return Path(unquote(rest))
    rest, mark = queries.split_mark(rest)
    if scheme in ("http", "https"):
        path, _, query = rest.partition("#")[0].partition("?")
    else:
        path, query, *_ = *_QUERY_START.split(rest, maxsplit=1), ""
    shown_query = queries.shown(path, query) + mark
    return Url(_ALIASES.get(scheme, scheme), found["host"], path, query, found["login"] or "", shown_query)


def local_path(name: "str | os.PathLike[str] | Url") -> Path:
    """For what cannot lie at a URL, which `Path` would take for a folder named `s3:`."""
    if isinstance(location := locate(name), Url):
        raise UsageError(f"{location} is a URL. Only slides and their tables can be; this must be on a disk.")
    return location


def full_name(location: Location) -> str:
    """The same for every way to name one file: its real path, or its URL without secrets."""
    return str(location) if isinstance(location, Url) else os.path.realpath(location)


def without_secrets(text: str) -> str:
    """Any text, with each URL that may hold a secret written as a `Url` is."""

    def cleaned(found: re.Match[str]) -> str:
        url = locate(found[0])
        is_open = isinstance(url, Path) or (not url.login and url.shown_query.lstrip("?") == url.query)
        return found[0] if is_open else str(url)

    if "?" not in text and ":/" not in text:
        return text
    text = _URL_IN_TEXT.sub(cleaned, text)
    # Of a link that has lost its scheme.
    return _QUERY_IN_TEXT.sub(lambda found: "" if queries.has_signature(found[1]) else found[0], text)


def name_without_secrets(name: str) -> str:
    """A file's name as it was typed, which may be a URL, or a link relative to one."""
    if ":/" in name and isinstance(url := locate(name), Url) and (url.login or url.query):
        return str(url)
    path, *query = _QUERY_START.split(name, maxsplit=1)
    return without_secrets(path) + (queries.shown(path, query[0]) if query else "")
