"""Errors whose message is written for the user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UsageError(ValueError):
    """An argument, table or model folder is wrong, so the run cannot start."""


class RunError(Exception):
    """A run cannot go on. What it has saved is kept."""


class TrainingError(RunError):
    """The loss or the weights stopped being finite."""


class SlideError(Exception):
    """One slide cannot be graded. The others can."""


class DamagedSlideError(SlideError):
    def __str__(self) -> str:
        return f"The file is damaged: {super().__str__().rstrip('.')}."


class UnsupportedSlideError(SlideError):
    """The file may well be sound, but it is of a kind that cannot be read here."""

    def __init__(self, kind: str, advice: str = "Export the slide as a tiled RGB TIFF or OME-TIFF") -> None:
        super().__init__(kind, advice)

    def __str__(self) -> str:
        return "This kind of file is unsupported: {}. {}.".format(*self.args)


def describe_validation(error: "ValidationError") -> str:
    """Such as "mpp: Input should be a valid number", without pydantic's links and type codes."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, found["loc"])), found["msg"].removeprefix("Value error, "))))
        for found in error.errors()
    )
