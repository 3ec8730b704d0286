"""The assistant's commands: `train-classifier`, `predict`, `account`, `serve` and `export-feedback`."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gleason_jax.api.arguments import as_locations
from gleason_jax.cli import console
from gleason_jax.cli.learning_options import (
    Cache,
    CheckpointEvery,
    KeepWeak,
    Labels,
    MaskScheme,
    Mpp,
    Out,
    Workers,
    data_options,
    given,
    open_workspace,
    option,
)
from gleason_jax.cli.server_options import Certificate, Host, Key, OtherNames, Port
from gleason_jax.common.errors import UsageError
from gleason_jax.common.vocabulary import NOT_A_DEVICE

if TYPE_CHECKING:
    from gleason_jax.assistant.database import Database

_DATABASE = Path("assistant.sqlite")
_LISTED = 20

AnyModel = Annotated[Path | None, typer.Option(help="A patch classifier or a Gleason model. Default: the starter.")]
DatabaseFile = Annotated[Path, typer.Option(help="The SQLite file of accounts and cases.")]


def train_classifier(
    data: Annotated[
        list[str], typer.Argument(help="Tables with slide, annotation and diagnosis columns, or class folders.")
    ],
    out: Out,
    mpp: Mpp = None,
    mask_scheme: MaskScheme = None,
    labels: Labels = None,
    cache: Cache = None,
    classes: Annotated[tuple[str, str] | None, option("Recipe", "The two classes. Default: HCC CC.")] = None,
    preset: Annotated[Literal["liver", "small"], option("Recipe", "The paper's, or one for a CPU.")] = "liver",
    settings: Annotated[Path | None, option("Recipe", "A JSON or TOML file of changes to the preset.")] = None,
    weights: Annotated[str | None, option("Recipe", "ImageNet weights: a safetensors file or a hub name.")] = None,
    candidates: Annotated[int | None, option("Recipe", "Networks to train.", min=1)] = None,
    finalists: Annotated[int | None, option("Recipe", "Those that go on to the validation cases.", min=1)] = None,
    steps: Annotated[int | None, option("Recipe", "Steps of each.", min=1)] = None,
    keep_weak: KeepWeak = False,
    checkpoint_every: CheckpointEvery = 500,
    workers: Workers = None,
) -> None:
    """Train DenseNet-121 on two classes of patches, many times, and keep the best.

    Example: gleason-jax train-classifier liver.csv --preset small --out liver-model
    """
    with open_workspace(out, cache, checkpoint_every, workers, keep_weak=keep_weak) as workspace:
        import jax

        from gleason_jax.reports.html import format_interval
        from gleason_jax.training.classifier import selection
        from gleason_jax.training.classifier.settings import PRESETS
        from gleason_jax.training.recipe import read_settings

        chosen = PRESETS[preset].changed(read_settings(settings) if settings else {})
        chosen = chosen.changed(
            given(classes=classes, weights=weights, candidates=candidates, finalists=finalists, steps=steps)
        )
        chosen = chosen.changed({"batch": -(-chosen.batch // jax.device_count()) * jax.device_count()})
        model = selection.train_classifier(
            as_locations(data), workspace, chosen, data_options(mpp, mask_scheme, labels)
        )
    if isinstance(test := model.settings.provenance.get("test"), dict):
        area = format_interval(test["auc"])  # type: ignore[arg-type]
        console.out.print(f"On {test['cases']} test cases: patch AUC {area}, accuracy {test['accuracy']:.3f}.")
    else:
        console.out.print("There is no test split, so the model has no unbiased figure.", style="yellow")
    console.out.print(console.printable(f"Saved {model.label}. Use it with predict or serve: --model {out}"))


def predict(
    patches: Annotated[list[str], typer.Argument(help="Images, folders, or tables with 'patch' and 'case' columns.")],
    out: Annotated[Path, typer.Option(help="A new folder for the tables and the maps.", show_default=False)],
    model: AnyModel = None,
    mpp: Annotated[float | None, typer.Option(help="µm per pixel of patches that state none.")] = None,
    vote: Annotated[
        bool, typer.Option(help="With a two-class model, call a case by majority, not by the mean.")
    ] = False,
) -> None:
    """Classify patches and their cases, and draw class activation maps. Exits with 1 if any patch failed.

    Example: gleason-jax predict patches/ --mpp 0.5 --out predictions
    """
    from gleason_jax.assistant.explaining import Explainer
    from gleason_jax.assistant.predicting import predict_files
    from gleason_jax.slides.requests import collect_requests

    with console.reporting_errors(), console.task_progress() as report:
        requests, explainer = collect_requests(as_locations(patches), mpp), Explainer(model)
        rows, cases = predict_files(explainer, requests, out, vote, lambda *counts: report("Patches", *counts))
    failed = [row for row in rows if row["status"] == "failed"]
    for row in failed[:_LISTED]:
        console.out.print(console.printable(f"{row['patch']}: failed. {row['message']}"), style="red")
    for row in [row for row in rows if row["status"] != "failed" and "message" in row][:_LISTED]:
        console.out.print(console.printable(f"{row['patch']}: {row['message']}"), style="yellow")
    for case in cases[:_LISTED]:
        remark = "; its patches disagree" * (case.get("patches_disagree") == "yes")
        if case["failed"]:
            remark += f"; {case['failed']} of its {case['patches']} patches failed"
        score = f", Gleason {case['gleason_score']}" if case.get("gleason_score") else ""
        console.out.print(console.printable(f"{case['case']}: {case.get('call', 'no call')}{score}{remark}"))
    console.out.print(console.printable(f"Tables and maps: {out}"))
    console.out.print(console.printable(f"{explainer.model.settings.notice} {NOT_A_DEVICE}".strip()), style="yellow")
    raise typer.Exit(1 if failed else 0)


def account(
    name: Annotated[str, typer.Argument(help="The name to sign in with.")],
    database: DatabaseFile = _DATABASE,
    experience: Annotated[str | None, typer.Option(help="Such as 'Trainee', for reader-study.")] = None,
    disable: Annotated[bool, typer.Option("--disable", help="Shut the account. Its cases are kept.")] = False,
) -> None:
    """Make an account for the web application, or set its password anew. The password is asked for, or piped in.

    Example: gleason-jax account ana --experience Trainee
    """
    with _opened(database, create=not disable) as opened:
        from gleason_jax.web.accounts import set_account

        if disable:
            password = None
        elif sys.stdin.isatty():
            password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
        else:
            password = sys.stdin.readline().rstrip("\r\n")
        set_account(opened, name, password, experience)
    console.out.print(console.printable(f"{name} is {'disabled' if disable else 'ready to sign in'}."))


def serve(
    model: AnyModel = None,
    database: DatabaseFile = _DATABASE,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    allow_host: OtherNames = None,
    certificate: Certificate = None,
    key: Key = None,
) -> None:
    """Run the web application, in which pathologists see a model's answers on their patches and record their own.

    Example: gleason-jax serve --model starter --port 8000
    """
    from gleason_jax.assistant.explaining import Explainer
    from gleason_jax.assistant.server import create_app
    from gleason_jax.web.serving import Address

    with console.reporting_errors():
        address, explainer = Address(host, port, allow_host or (), certificate, key), Explainer(model)
    with _opened(database, create=True) as opened:
        explainer.warm_up()

        def announce() -> None:
            model = explainer.model
            console.out.print(console.printable(f"Serving {model.label} at {address.url}, with {opened.path}."))
            if not opened.count_accounts():
                command = shlex.join(("gleason-jax", "account", "NAME", "--database", str(database)))
                console.out.print(console.printable(f"Nobody can sign in yet. Make an account with: {command}"))
            console.out.print(console.printable(f"{model.settings.notice} {NOT_A_DEVICE}".strip()), style="yellow")

        address.serve(create_app(explainer, opened, address.names), announce)


def export_feedback(
    out: Annotated[Path, typer.Option(help="A new CSV file.", show_default=False)],
    database: DatabaseFile = _DATABASE,
    truth: Annotated[
        Path | None, typer.Option(help="A table with 'slide' (the case's name) and 'truth' columns.")
    ] = None,
) -> None:
    """Write all readers' diagnoses as the table that reader-study takes.

    Example: gleason-jax export-feedback --truth truth.csv --out reads.csv
    """
    from gleason_jax.assistant.export import feedback_csv, feedback_table
    from gleason_jax.common.files import replacing

    with _opened(database) as opened:
        if out.exists():
            raise UsageError(f"{out} exists and would be lost. Choose another --out.")
        columns, rows = feedback_table(opened, truths=truth)
        with replacing(out) as scratch:
            scratch.write_bytes(feedback_csv(columns, rows))
    console.out.print(console.printable(f"Wrote {len(rows)} reads to {out}."))
    if unknown := sorted({row["slide"] for row in rows if not row.get("truth")}):
        listed = ", ".join(unknown[:_LISTED])
        console.out.print(
            console.printable(f"reader-study needs the truth of {len(unknown)} cases: {listed}"), style="yellow"
        )


@contextmanager
def _opened(path: Path, create: bool = False) -> Iterator["Database"]:
    from gleason_jax.assistant.database import Database

    is_new = not os.path.exists(path)
    with console.reporting_errors(), closing(Database(path, create)) as database:
        if is_new:
            remark = f"Started a new, empty database at {database.path}. To use an existing one, give --database."
            console.out.print(console.printable(remark), style="yellow")
        yield database
