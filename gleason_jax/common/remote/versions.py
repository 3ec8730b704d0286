"""What tells one state of a file on a server from the next, and the ways in which reading it fails."""

from typing import NamedTuple

# The first byte and the one after the last.
Span = tuple[int, int]


class Version(NamedTuple):
    # `None` if the server does not say before it has sent the whole file.
    size: int | None
    # The ETag, or else the date of the last change. Empty if the server gives neither.
    tag: str
    # A hash of the first bytes, and without a tag of a few more.
    sample: str


class RemoteError(OSError):
    """Its text is a cause, such as "the server refuses access (403 Forbidden)". It quotes no library, whose own
    errors hold the URL with its signature."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.strerror = cause

    def __str__(self) -> str:
        return self.args[0]


class MissingError(RemoteError):
    """The server says that there is no such file."""


class RefusedError(RemoteError):
    """The server wants other credentials."""


class ChangedError(RemoteError):
    def __init__(self, cause: str = "it was replaced on the server while it was being read") -> None:
        super().__init__(cause)
