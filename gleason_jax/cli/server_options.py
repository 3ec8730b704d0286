"""The options of the commands that run a server."""

from pathlib import Path
from typing import Annotated

import typer

Port = Annotated[int, typer.Option(min=1, max=65_535, help="The port to listen on.")]
Host = Annotated[str, typer.Option(help="Any other than loopback needs --certificate and --key.")]
OtherNames = Annotated[list[str] | None, typer.Option("--allow-host", help="A name that browsers reach the server by.")]
Certificate = Annotated[Path | None, typer.Option(help="A TLS certificate.", exists=True, dir_okay=False)]
Key = Annotated[Path | None, typer.Option(help="Its private key.", exists=True, dir_okay=False)]
