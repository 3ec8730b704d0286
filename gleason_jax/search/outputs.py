"""What a search leaves in its folder."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from gleason_jax.common.files import write_json
from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.inference.devices import COMPILER_OPTIONS
from gleason_jax.models.folder import SETTINGS_FILE, save_model
from gleason_jax.models.model import Model, ModelSettings
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import DECISIONS, OPTIONS, Architecture
from gleason_jax.networks.xception.module import Xception
from gleason_jax.networks.xception.size import flops, parameter_count, receptive_field_px
from gleason_jax.networks.xception.supernet import as_table
from gleason_jax.search import figures, speed
from gleason_jax.search.data import GENERATED, SearchData
from gleason_jax.search.settings import SearchSettings
from gleason_jax.training import checks
from gleason_jax.training.data.batches import example_batches
from gleason_jax.training.data.sheets import Sheet
from gleason_jax.training.finishing import score_cells
from gleason_jax.training.held_out import hold_out
from gleason_jax.training.workspace import Workspace

FORMAT_VERSION = 1
WINNER_FOLDER = "winner"
OUTPUTS = ("architecture.json", "recipe.json", "report.json", "decisions.png", "architecture.png", WINNER_FOLDER)
_NOTICE = "These are a search's shared weights: a start for training, and not fit for grading."
_NORM_BATCHES, _NORM_BATCH_SHEETS = 16, 8


@dataclass(frozen=True)
class Outcome:
    winner: Architecture
    weights: Weights
    # Shares of the target's time, if there is a target.
    costs: np.ndarray | None
    # Over the steps; see `SearchState`. A random search has no probabilities, and has candidates.
    probabilities: np.ndarray | None
    rewards: np.ndarray
    candidates: Sequence[dict] = ()


def write_outputs(outcome: Outcome, data: SearchData, workspace: Workspace, settings: SearchSettings) -> dict:
    """Writes the winner's files, figures and report into the workspace's folder, and gives the report."""
    winner, out = outcome.winner, workspace.out
    if data.description != GENERATED and not (out / WINNER_FOLDER / SETTINGS_FILE).exists():
        save_model(_checked(_winner_model(outcome, data, settings), data, workspace), out / WINNER_FOLDER)
    write_json(out / "architecture.json", described := {"kernels": winner.kernels, "width": winner.width})
    write_json(out / "recipe.json", {"architecture": described, **settings.model_dump(include={"mpp", "stain_target"})})
    ((seconds, _),) = speed.time_biopsy(
        [winner], settings, functools.partial(workspace.on_progress, "Timing the winner")
    )
    report = {
        "format_version": FORMAT_VERSION,
        "data": data.description,
        "kernels": dict(zip(DECISIONS, winner.kernels, strict=True)),
        "width": winner.width,
        "mpp": settings.mpp,
        "parameters": parameter_count(winner),
        "gflop_per_cell": flops(winner, round(CELL_UM / settings.mpp)) / 1e9,
        "receptive_field_um": receptive_field_px(winner) * settings.mpp,
        "device": jax.local_devices()[0].device_kind,
        "members": settings.members,
        "slides_per_hour": 3600 / seconds,
        "reward": float(outcome.rewards[-1]),
    }
    if settings.slides_per_hour and outcome.costs is not None:
        report["target_slides_per_hour"] = settings.slides_per_hour
        report["predicted_slides_per_hour"] = (
            settings.slides_per_hour / (outcome.costs * as_table(winner.kernels)).sum()
        )
    if outcome.probabilities is None:
        report["candidates"] = outcome.candidates
    else:
        last = outcome.probabilities[-1].tolist()
        report["probabilities"] = {
            name: dict(zip(options, row, strict=False))
            for name, options, row in zip(DECISIONS, OPTIONS, last, strict=True)
        }
        figures.plot_decisions(outcome.probabilities, outcome.rewards, settings.stage.steps, out / "decisions.png")
    figures.draw_architecture(winner, summarize(report), out / "architecture.png")
    write_json(out / "report.json", report)
    return report


def summarize(report: dict) -> str:
    """Describes the winner in a search's report, for the terminal."""
    members = f" with {report['members']} networks" * (report["members"] > 1)
    return (
        f"{report['parameters']:,} parameters, {report['gflop_per_cell']:.3g} GFLOP a cell at {report['mpp']:g} µm/px, "
        f"receptive field {report['receptive_field_um']:,.0f} µm, "
        f"{report['slides_per_hour']:,.0f} standard biopsies an hour on {report['device']}{members}"
    )


def _checked(winner: Model, data: SearchData, workspace: Workspace) -> Model:
    """Shared weights are rough, so they need only tell tumor from the rest. If they cannot, the rewards were noise."""
    scores = score_cells(list(hold_out(winner, "tissue", data.tuning_images)))
    problems = checks.auc_problems(scores["tumor_auc"], "the winner's tuning cells")
    return checks.accepted(checks.with_gaps(winner, {*data.absent_patterns, *workspace.without}), problems, workspace)


def _winner_model(outcome: Outcome, data: SearchData, settings: SearchSettings) -> Model:
    """The supernet keeps no running statistics for batch norm, so they are measured here."""
    network = Xception(outcome.winner)
    network.load_weights(outcome.weights)
    network.set_attributes(momentum=0.0)
    graph, state = nnx.split(network)

    @functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)
    def statistics_of(state: nnx.State, sheets: Sheet) -> nnx.State:
        copy = nnx.merge(graph, state, copy=True)
        copy(jnp.asarray(sheets.pixels), jnp.asarray(sheets.visible))
        return nnx.state(copy, nnx.BatchStat)

    batches = example_batches(data.training, _NORM_BATCH_SHEETS, 1, 0, range(_NORM_BATCHES), slice(None))
    measured = [statistics_of(state, sheets) for sheets in batches]
    nnx.update(network, jax.tree.map(lambda *arrays: np.mean(arrays, 0), *measured))
    described = ModelSettings(
        name="search-winner",
        architecture=outcome.winner,
        mpp=settings.mpp,
        stain_target=settings.stain_target,
        trained=True,
        notice=_NOTICE,
        provenance={"search": settings.model_dump(mode="json")},
        trained_on=data.trained_on,
    )
    return Model(described, (network.weights(),))
