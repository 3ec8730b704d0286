"""`gleason-jax review` and `export-verdicts`."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from gleason_jax.cli import console
from gleason_jax.cli.grade import Results
from gleason_jax.cli.server_options import Certificate, Host, Key, OtherNames, Port
from gleason_jax.cli.summaries import say
from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import NOT_A_DEVICE


def review(
    results: Results,
    port: Port = 8001,
    database: Annotated[
        Path | None, typer.Option(help="Sign in with this file's accounts, and not with a secret link.")
    ] = None,
    host: Host = "127.0.0.1",
    allow_host: OtherNames = None,
    certificate: Certificate = None,
    key: Key = None,
) -> None:
    """Check the grades on the slides themselves, in a browser. Verdicts are stored in the results folder.

    Example: gleason-jax review results --port 8001
    """
    with console.reporting_errors(), ExitStack() as stack:
        from gleason_jax.review.server import create_app
        from gleason_jax.web.accounts import Accounts
        from gleason_jax.web.secret_link import SecretLink
        from gleason_jax.web.serving import Address

        address, link, accounts = Address(host, port, allow_host or (), certificate, key), SecretLink(), None
        if database:
            from gleason_jax.assistant.database import Database

            accounts = Accounts(stack.enter_context(closing(Database(database))))

        def announce() -> None:
            if accounts:
                say(f"Sign in with an account of {database} at {address.url}/")
            else:
                say("Open this link. Whoever has it can see the slides and give verdicts, until the server stops.")
                say(f"{address.url}/#secret={link.secret}")
            if not os.access(results, os.W_OK):
                say(f"{results} is read-only, so no verdict can be stored.", "red")
            say(f"{NOT_A_DEVICE} Ctrl-C stops the server.", "yellow")

        address.serve(create_app(results, accounts or link, address.names, port), announce)


def export_verdicts(
    results: Results,
    out: Annotated[Path, typer.Option(help="A new CSV file.", show_default=False)],
    reader: Annotated[str | None, typer.Option(help="Only this reader's verdicts.")] = None,
    each_reader: Annotated[
        bool, typer.Option("--each-reader", help="A row for each verdict, for evaluate to compare the readers.")
    ] = False,
) -> None:
    """Write a review's verdicts and regions as a table for evaluate --reference, recalibrate and train.

    Example: gleason-jax export-verdicts results --out verdicts.csv
    """
    from gleason_jax.common.files import replacing
    from gleason_jax.results.store import ResultStore
    from gleason_jax.results.verdicts import VerdictStore
    from gleason_jax.review import export

    with console.reporting_errors():
        if out.exists():
            raise UsageError(f"{out} exists and would be lost. Choose another --out.")
        table = export.export_verdicts(ResultStore(results), VerdictStore(results), reader, each_reader)
        with replacing(out) as scratch:
            scratch.write_bytes(table.text.encode())
    say(f"Wrote {out}. Rows: {len(table.rows):,}.")
    for remark in table.remarks:
        say(remark, "yellow")
