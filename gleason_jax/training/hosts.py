"""Joining several processes into one training run, by hand or under Slurm."""

import os
from collections import Counter
from collections.abc import Mapping

import jax

from gleason_jax.common.errors import UsageError


def join_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Waits for all processes to meet at `coordinator`. Under `srun`, their count and this one's number are Slurm's."""
    if coordinator is None:
        if processes or process_id:
            raise UsageError("Several processes need --coordinator HOST:PORT.")
        return
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise UsageError(f"--coordinator is '{coordinator}'; it must be HOST:PORT, such as node1:7777.")
    gpus = None
    if "SLURM_STEP_NODELIST" in os.environ:
        processes = int(os.environ["SLURM_NTASKS"]) if processes is None else processes
        process_id = int(os.environ["SLURM_PROCID"]) if process_id is None else process_id
        gpus = None if os.environ.get("JAX_LOCAL_DEVICE_IDS") else slurm_task_gpus(os.environ)
    if processes is None or process_id is None:
        raise UsageError("Give --processes and --process-id, or start the command with Slurm's srun.")
    if process_id >= processes:
        raise UsageError(f"--process-id is {process_id}; with {processes} processes it must be 0 to {processes - 1}.")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        gpus,
        # JAX's own detection gives each task one GPU, however many it has.
        cluster_detection_method="deactivate",
        # The coordinator listens only on the address given, not on every interface.
        coordinator_bind_address=coordinator,
    )
    counts = sorted(Counter(device.process_index for device in jax.devices()).values())
    if counts[0] != counts[-1]:
        raise UsageError(f"The processes have from {counts[0]} to {counts[-1]} devices. Give each the same number.")


def slurm_task_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Which of the GPUs that a Slurm task sees are its own, or `None` for all.

    With `--gpus-per-task` or `--gpu-bind`, a task sees only its own. Otherwise a node's tasks see the same ones,
    and share them out: the second of two tasks takes 2 and 3 of four.
    """
    tasks, place = _tasks_on_this_node(environment), int(environment["SLURM_LOCALID"])
    if tasks == 1:
        return None
    on_node, listed = int(environment.get("SLURM_GPUS_ON_NODE", 0)), environment.get("CUDA_VISIBLE_DEVICES")
    # Where Slurm does not manage the GPUs, all that is known is that each task needs one.
    visible = len(listed.split(",")) if listed else on_node or tasks
    # Such as "2" or "volta:3,kepler:1".
    asked = sum(int(part.rpartition(":")[2]) for part in environment.get("SLURM_GPUS_PER_TASK", "1").split(","))
    if visible < max(on_node, tasks * asked):
        return None
    return list(range(place * visible // tasks, (place + 1) * visible // tasks))


def _tasks_on_this_node(environment: Mapping[str, str]) -> int:
    if not (listed := environment.get("SLURM_STEP_TASKS_PER_NODE")):
        return 1
    counts: list[int] = []
    # "2(x3),1" is two tasks on each of three nodes, and one on the fourth.
    for part in listed.split(","):
        tasks, _, nodes = part.removesuffix(")").partition("(x")
        counts += [int(tasks)] * int(nodes or 1)
    return counts[int(environment["SLURM_NODEID"])]
