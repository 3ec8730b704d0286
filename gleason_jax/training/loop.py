"""The one training loop. It is handed its network, loss, optimizer and batches."""

import collections
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gleason_jax.common.errors import TrainingError, UsageError
from gleason_jax.inference.devices import COMPILER_OPTIONS, check_allocated_gpus
from gleason_jax.networks.network import Network
from gleason_jax.training.checkpoints import Checkpoints, State
from gleason_jax.training.metrics_log import MetricsLog

# The loss of a network on a batch, given its teachers and a random key. It must be hashable.
Objective = Callable[[Network, Sequence[Network], Any, jax.Array], jax.Array]
# The batches for a range of steps; of each, only a slice of the examples.
Batches = Callable[[range, slice], Iterator[Any]]

_LOG_EVERY = 10
_TIMED_STEPS = 4


class TrainState(NamedTuple):
    parameters: Any
    statistics: Any
    optimizer: optax.OptState


@dataclass(frozen=True)
class Feed:
    batches: Batches
    batch_size: int
    steps: int
    seed: int


@dataclass(frozen=True)
class Task:
    objective: Objective
    optimizer: optax.GradientTransformation
    feed: Feed
    teachers: Sequence[Network] = ()
    # Values for an optimizer made by `optax.inject_hyperparams`.
    hyperparameters: Mapping[str, float] = field(default_factory=dict)


def fit(
    network: Network, task: Task, folder: Path, checkpoint_every: int, on_step: Callable[[int], None] = lambda _: None
) -> None:
    """Trains `network` in place. See `run_steps`."""
    step, state, teacher_state = _prepared(network, task)
    state = run_steps(step, state, teacher_state, task.feed, folder, checkpoint_every, on_step)
    nnx.update(network, state.parameters, state.statistics)


def seconds_a_step(network: Network, task: Task, workers: int) -> float:
    """Times a few steps on a copy of `network`, and the drawing of their input as so many `workers` would share it."""
    step, state, teacher_state = _prepared(network, task)
    everywhere, by_example, part = _layout(task.feed)
    state, teacher_state = _placed((state, teacher_state), everywhere)
    # The first batch also starts the input's threads.
    for steps in (1, _TIMED_STEPS):
        began = time.perf_counter()
        with closing(task.feed.batches(range(steps), part)) as batches:  # type: ignore[type-var]
            batch = collections.deque(batches, maxlen=1).pop()
    drawing, computing = (time.perf_counter() - began) / _TIMED_STEPS, []
    for _ in range(_TIMED_STEPS):
        began = time.perf_counter()
        state, _ = jax.block_until_ready(step(state, teacher_state, _placed(batch, by_example), np.zeros(2, np.uint32)))
        computing.append(time.perf_counter() - began)
    # The first step compiles.
    return max(float(np.median(computing[1:])), drawing / max(workers, 1))


def _prepared(network: Network, task: Task) -> tuple[Callable[..., Any], TrainState, nnx.State]:
    for teacher in task.teachers:
        teacher.eval()
    graph, state = start_training(network, task.optimizer)
    for name, value in task.hyperparameters.items():
        state = state._replace(optimizer=optax.tree.set(state.optimizer, **{name: jnp.float32(value)}))
    teacher_graph, teacher_state = nnx.split(list(task.teachers))
    step = functools.partial(
        train_step, graphs=(graph, teacher_graph), objective=task.objective, optimizer=task.optimizer
    )
    return step, state, teacher_state


def _layout(feed: Feed) -> tuple[NamedSharding, NamedSharding, slice]:
    """The shardings of the state and of a batch, and this process's part of a batch."""
    check_allocated_gpus()
    if feed.batch_size % jax.device_count():
        raise UsageError(f"A batch of {feed.batch_size} cannot be split over {jax.device_count()} devices.")
    mesh = Mesh(np.array(jax.devices()), ("batch",))
    share = feed.batch_size // jax.process_count()
    part = slice(jax.process_index() * share, (jax.process_index() + 1) * share)
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch")), part


def start_training(network: Network, optimizer: optax.GradientTransformation) -> tuple[nnx.GraphDef, TrainState]:
    network.train()
    parameters = nnx.state(network, nnx.Param)
    return nnx.graphdef(network), TrainState(parameters, _statistics(network), jax.jit(optimizer.init)(parameters))


def run_steps(
    step: Callable[[State, Any, Any, Any], tuple[State, jax.Array]],
    state: State,
    constants: Any,
    feed: Feed,
    folder: Path,
    checkpoint_every: int,
    on_step: Callable[[int], None],
) -> State:
    """Repeats `step(state, constants, batch, seed_and_step)` on all devices, from the last checkpoint in `folder`.

    Batches and random keys depend only on the step, and batch norm spans the whole batch, so neither
    a restart nor the number of devices changes the result.
    """
    everywhere, by_example, part = _layout(feed)
    state, constants = _placed((state, constants), everywhere)
    with closing(Checkpoints(folder / "checkpoints")) as checkpoints:
        if start := checkpoints.last_step():
            state = checkpoints.restore(start, like=state)
        log = MetricsLog(folder / "metrics.jsonl", start, is_writer=jax.process_index() == 0)
        on_step(start)
        losses: list[Any] = []
        with closing(feed.batches(range(start, feed.steps), part)) as batches:  # type: ignore[type-var]
            for done in range(start + 1, feed.steps + 1):
                asked = time.perf_counter()
                batch = next(batches)
                if not losses or losses[-1].is_ready():
                    log.add_wait(time.perf_counter() - asked)
                state, loss = step(state, constants, _placed(batch, by_example), np.array([feed.seed, done], np.uint32))
                losses.append(loss)
                is_due = done % checkpoint_every == 0 and done < feed.steps
                if is_due or done % _LOG_EVERY == 0 or done == feed.steps:
                    values = np.array(jax.device_get(losses))
                    if not np.isfinite(values).all():
                        first = done - len(values) + 1 + int(np.isfinite(values).argmin())
                        raise TrainingError(_diverged(first, checkpoints))
                    log.add(done, float(values.mean()))
                    losses = []
                    on_step(done)
                if is_due:
                    checkpoints.save(done, state)
    # By way of the host, so that the result is no longer tied to this mesh.
    return jax.tree.map(jnp.asarray, jax.device_get(state))


def step_key(seed_and_step: jax.Array) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed_and_step[0]), seed_and_step[1])


def descend(
    state: TrainState,
    teacher_state: nnx.State,
    batch: Any,
    seed_and_step: jax.Array,
    *,
    graphs: tuple[nnx.GraphDef, nnx.GraphDef],
    objective: Objective,
    optimizer: optax.GradientTransformation,
) -> tuple[TrainState, jax.Array]:
    """One update. The loss is NaN if it, or anything in the new state, is not finite."""

    def loss_of(parameters: nnx.State) -> tuple[jax.Array, nnx.State]:
        network = nnx.merge(graphs[0], parameters, state.statistics, copy=True)
        loss = objective(network, nnx.merge(graphs[1], teacher_state, copy=True), batch, step_key(seed_and_step))
        return loss, _statistics(network)

    (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(state.parameters)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.parameters)
    parameters = optax.apply_updates(state.parameters, updates)
    is_sound = jnp.isfinite(optax.tree.norm((parameters, statistics)))
    return TrainState(parameters, statistics, optimizer_state), jnp.where(is_sound, loss, jnp.nan)


train_step = jax.jit(
    descend,
    static_argnames=("graphs", "objective", "optimizer"),
    donate_argnames="state",
    compiler_options=COMPILER_OPTIONS,
)


def _statistics(network: Network) -> nnx.State:
    return nnx.state(network, nnx.Not(nnx.Param))


def _placed(tree: Any, sharding: NamedSharding) -> Any:
    return jax.tree.map(lambda array: jax.make_array_from_process_local_data(sharding, np.asarray(array)), tree)


def _diverged(step: int, checkpoints: Checkpoints) -> str:
    last = checkpoints.last_step()
    kept = (
        f"The last good checkpoint, of step {last}, is in {checkpoints.folder}."
        if last
        else "No checkpoint was due yet."
    )
    return f"The loss or the weights stopped being finite at step {step}. {kept} Try a lower learning rate."
