"""A whole search, from data to a folder of results."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from flax import nnx

from gleason_jax.common.errors import UsageError
from gleason_jax.common.files import write_json
from gleason_jax.common.locations import Location
from gleason_jax.inference.devices import enable_compilation_cache
from gleason_jax.networks.weights import Weights
from gleason_jax.networks.xception.architecture import Architecture
from gleason_jax.networks.xception.supernet import Supernet, as_table
from gleason_jax.search import speed
from gleason_jax.search.controller import IS_OPTION
from gleason_jax.search.data import SearchData, generated_data, split_images
from gleason_jax.search.outputs import OUTPUTS, Outcome, write_outputs
from gleason_jax.search.settings import SearchSettings
from gleason_jax.search.step import Rules, StepSettings, search_step, start_search
from gleason_jax.search.target import best_within, relative_costs
from gleason_jax.training.checks import check_tumor_is_outlined, excused_patterns
from gleason_jax.training.data.discovery import find_sources
from gleason_jax.training.data.source import DataOptions
from gleason_jax.training.loop import run_steps
from gleason_jax.training.precision import compute_type
from gleason_jax.training.workspace import Workspace


def search(
    data: Sequence[Location], workspace: Workspace, settings: SearchSettings, options: DataOptions = DataOptions()
) -> dict:
    """Searches, or resumes, and writes the results. Gives the contents of `report.json`."""
    if data:
        check_tumor_is_outlined(sources := find_sources(data, options))
        sheets = split_images(
            workspace.load_images(sources, settings, options), settings, excused_patterns(workspace, "search")
        )
    else:
        sheets = generated_data(settings)
    return write_outputs(find_architecture(sheets, workspace, settings), sheets, workspace, settings)


def find_architecture(data: SearchData, workspace: Workspace, settings: SearchSettings) -> Outcome:
    """Runs or resumes the search itself, by the controller or among random candidates, and gives its winner."""
    if settings.random_candidates > settings.stage.steps:
        raise UsageError(f"{settings.random_candidates} candidates cannot share {settings.stage.steps} steps.")
    if not workspace.has_begun("search"):
        for path in filter(Path.exists, (workspace.out / name for name in OUTPUTS)):
            raise UsageError(f"{path} is not from a search in this folder, and would be lost. Choose another --out.")
    enable_compilation_cache()
    # Before the folder is claimed, so that a target out of reach can be corrected in the same folder.
    costs = relative_costs(_cost_table(workspace, settings), target) if (target := settings.slides_per_hour) else None
    workspace.claim("search", {"setting": settings, "data": data.description})
    searcher = _Searcher(data, workspace, settings, costs)
    return searcher.at_random() if settings.random_candidates else searcher.by_controller()


@dataclass(frozen=True)
class _Searcher:
    data: SearchData
    workspace: Workspace
    settings: SearchSettings
    costs: np.ndarray | None

    def by_controller(self) -> Outcome:
        supernet, found = self._train("supernet", self.settings.stage.steps, np.zeros(IS_OPTION.shape))
        winner = Architecture(best_within(found["logits"], self.costs), self.settings.width)
        return Outcome(winner, supernet.weights_of(winner), self.costs, found["probabilities"], found["rewards"])

    def at_random(self) -> Outcome:
        """Each candidate is trained alone, from the same start on the same batches, and scored by its last rewards."""
        generator, count = np.random.default_rng(self.settings.seed), self.settings.random_candidates
        best, candidates = None, []
        for number in range(1, count + 1):
            # The largest of Gumbel draws is a uniform choice.
            candidate = Architecture(
                best_within(generator.gumbel(size=IS_OPTION.shape), self.costs), self.settings.width
            )
            steps, forced = self.settings.stage.steps // count, as_table(candidate.kernels)
            supernet, found = self._train(f"candidate{number}", steps, forced)
            candidates.append({"kernels": candidate.kernels, "reward": float(found["rewards"][-1])})
            if best is None or found["rewards"][-1] > best.rewards[-1]:
                best = Outcome(
                    candidate, supernet.weights_of(candidate), self.costs, None, found["rewards"], candidates
                )
        assert best
        return best

    def _train(self, name: str, steps: int, forced: np.ndarray) -> tuple[Supernet, Weights]:
        settings = self.settings.changed({"stage": {"steps": steps}})
        supernet = Supernet(settings.width, settings.seed, compute_type(settings.precision), settings.rematerialize)

        def train(folder: Path) -> Weights:
            graph, state = start_search(supernet, StepSettings.of(settings))
            costs = np.zeros(IS_OPTION.shape) if self.costs is None else self.costs
            state = run_steps(
                functools.partial(search_step, graph=graph, settings=StepSettings.of(settings)),
                state,
                Rules(costs.astype(np.float32), forced.astype(np.float32)),
                self.data.feed(settings.stage, settings.seed, self.workspace.worker_count),
                folder,
                self.workspace.checkpoint_every,
                lambda done: self.workspace.on_progress(name, done, steps),
            )
            nnx.update(supernet, state.weights.parameters)
            history = {
                "logits": state.controller.logits,
                "probabilities": state.probabilities,
                "rewards": state.rewards,
            }
            return supernet.weights() | jax.device_get(history)

        found = self.workspace.finished_or_trained(self.workspace.folder / name / "result.safetensors", train)
        supernet.load_weights(found)
        return supernet, found


def _cost_table(workspace: Workspace, settings: SearchSettings) -> np.ndarray:
    """Kept, so that a resumed search has the same reward."""
    path = workspace.folder / f"costs-width{settings.width}-mpp{settings.mpp}-members{settings.members}.json"
    if not path.exists():
        costs = speed.measure_costs(settings, functools.partial(workspace.on_progress, "Timing the options"))
        write_json(path, {"device": jax.local_devices()[0].device_kind, "seconds": costs.tolist()})
    return np.array(json.loads(path.read_bytes())["seconds"])
