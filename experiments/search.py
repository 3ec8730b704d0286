"""The architecture search. docs/search.md describes it, and `gleason_jax/search/settings.py` holds the presets.

python -m experiments.search                                  # drawn slides; about three minutes on two cores
python -m experiments.search SLIDES --teacher starter --slides-per-hour 8000 --train --out runs/fast
python -m experiments.search DATA --out runs/paper --preset paper
"""

import typer

from gleason_jax.cli.help import Command
from gleason_jax.cli.search import search

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(cls=Command)(search)

if __name__ == "__main__":
    app()
