"""Errors as the answers that a page shows to its user."""

import sqlite3
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from gleason_jax.common.errors import UsageError
from gleason_jax.web.accounts import TooManyAttempts

# By pydantic's type of error. The fields are those of the error's `ctx`.
_FAULTS = {
    "missing": "is missing",
    "extra_forbidden": "is not expected",
    "string_too_short": "must not be empty",
    "string_too_long": "may have at most {max_length:,} characters",
    "string_pattern_mismatch": "holds a character that is not allowed",
    "too_short": "needs at least {min_length:,} entries",
    "too_long": "may have at most {max_length:,} entries",
    "greater_than": "must be above {gt:,}",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than": "must be below {lt:,}",
    "less_than_equal": "must be at most {le:,}",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    **dict.fromkeys(("float_parsing", "float_type", "finite_number"), "must be a number"),
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "must be a whole number"),
}
_FIELD_WORDS = {"mpp": "pixel size", "body": "request"}


class Refusal(Exception):
    """A request that cannot be met, with the HTTP status to answer it with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def explain_errors(app: FastAPI) -> None:
    """Makes the application answer each expected error with a status and a `detail` in plain words."""
    for kind in (Refusal, UsageError, RequestValidationError, TooManyAttempts, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explain_error)


def _explain_error(_request: Request, error: Exception) -> Response:
    if isinstance(error, TooManyAttempts):
        return JSONResponse({"detail": str(error)}, 429, {"Retry-After": str(error.seconds)})
    if isinstance(error, sqlite3.OperationalError):
        return JSONResponse({"detail": f"Nothing was saved: {error}."}, 503)
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": " ".join(dict.fromkeys(map(_plain_words, error.errors())))}, 422)
    return JSONResponse({"detail": str(error)}, error.status if isinstance(error, Refusal) else 422)


def _plain_words(fault: Mapping[str, Any]) -> str:
    """A sentence without the input, which FastAPI would repeat and which may be a password."""
    if fault["type"] == "value_error":
        return fault["msg"].removeprefix("Value error, ")
    name = [part for part in fault["loc"] if isinstance(part, str)][-1]
    problem = _FAULTS.get(fault["type"], "is not valid").format_map(fault.get("ctx", {}))
    return f"The {_FIELD_WORDS.get(name, name.replace('_', ' '))} {problem}."
