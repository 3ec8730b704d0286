"""Errors as the answers that a page shows to its user."""

import sqlite3

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from gleason_jax.common.errors import UsageError, describe_validation
from gleason_jax.web.accounts import TooManyAttempts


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
    # Without the input, which FastAPI would repeat and which may be a password.
    detail = describe_validation(error) if isinstance(error, RequestValidationError) else str(error)  # type: ignore[arg-type]
    return JSONResponse({"detail": detail}, error.status if isinstance(error, Refusal) else 422)
