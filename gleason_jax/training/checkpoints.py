"""The checkpoints of an unfinished stage, from which each array is restored by its name.

Orbax takes far longer over hundreds of small arrays, so a checkpoint holds one vector for each type of number,
and an index that lists the arrays in them.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

from gleason_jax.common.errors import UsageError

# Version 1 has no index. Its arrays lie in the order of the state's leaves.
FORMAT_VERSION = 2

State = TypeVar("State")
# Each array's name, with its type and shape, such as "float32[3, 3, 8]".
Index = list[tuple[str, str]]


class Checkpoints:
    """Keeps the last two in `folder`. Of several processes, all must make the same calls."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        # Unless it is told the handler, Orbax warns on every resumption that the checkpoint "could not be restored".
        self._manager = ocp.CheckpointManager(
            self.folder, options=options, item_handlers=ocp.StandardCheckpointHandler()
        )

    def last_step(self) -> int:
        """The step of the newest whole checkpoint, or 0."""
        self._manager.wait_until_finished()
        return self._manager.latest_step() or 0

    def save(self, step: int, state: Any) -> None:
        """Starts to write `state`, and returns while that goes on."""
        arrays = named_arrays(state)
        described = {"format_version": FORMAT_VERSION, "index": _index(arrays)}
        self._manager.save(step, args=ocp.args.StandardSave(_packed(arrays.values())), custom_metadata=described)

    def restore(self, step: int, like: State) -> State:
        """The state saved at `step`, with the structure of `like` and on its devices."""
        wanted = named_arrays(like)
        try:
            index = self._stored_index(step, wanted)
            vectors = self._manager.restore(step, args=ocp.args.StandardRestore(_packed(wanted.values())))
        except Exception as error:  # Orbax raises plain `Exception` for a damaged file.
            raise UsageError(
                f"The checkpoint {self.folder / str(step)} cannot be restored. Delete it to go on from the one before, "
                f"or from the start of the stage. The cause: {error}"
            ) from error
        found = _unpacked(vectors, {name: wanted[name] for name, _ in index})
        return jax.tree.unflatten(jax.tree.structure(like), [found[name] for name in wanted])

    def close(self) -> None:
        """Waits for the checkpoint that is being written."""
        self._manager.close()

    def _stored_index(self, step: int, wanted: Mapping[str, jax.Array]) -> Index:
        described = self._manager.metadata(step).custom_metadata or {"format_version": 1, "index": _index(wanted)}
        if described["format_version"] > FORMAT_VERSION:
            raise ValueError("it is from a newer release of gleason-jax.")
        index = [(name, kind) for name, kind in described["index"]]
        for name, kind in sorted(set(index) ^ set(_index(wanted))):
            raise ValueError(f"only one of it and this run has the array {name}, {kind}.")
        return index


def named_arrays(state: Any) -> dict[str, jax.Array]:
    """The leaves of `state`, in order, under names such as "parameters.layers.head.bias"."""
    # How a variable holds its array is Flax's own affair, and stays out of the name.
    found = jax.tree.leaves_with_path(state, is_leaf=lambda node: isinstance(node, nnx.Variable))
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in found]
    return dict(zip(names, jax.tree.leaves(state), strict=True))


def _index(arrays: Mapping[str, jax.Array]) -> Index:
    return [(name, f"{array.dtype}{list(array.shape)}") for name, array in arrays.items()]


def _packed(arrays: Iterable[jax.Array]) -> dict[str, jax.Array]:
    groups: dict[str, list[jax.Array]] = {}
    for array in arrays:
        groups.setdefault(str(array.dtype), []).append(array)
    return _concatenate(groups)


@jax.jit
def _concatenate(groups: dict[str, list[jax.Array]]) -> dict[str, jax.Array]:
    return {kind: jnp.concatenate([array.ravel() for array in arrays]) for kind, arrays in groups.items()}


def _unpacked(vectors: Mapping[str, jax.Array], like: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """`like` is in the order in which the arrays were packed."""
    left, found = {kind: np.asarray(vector) for kind, vector in vectors.items()}, {}
    for name, array in like.items():
        values, left[str(array.dtype)] = np.split(left[str(array.dtype)], [array.size])
        found[name] = jax.make_array_from_process_local_data(array.sharding, values.reshape(array.shape))
    return found
