"""This command's place in the job, from the flags or from Slurm, and who divides which devices."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.environment import usable_cores
from gluon_mp.base.errors import UserError
from gluon_mp.base.local_ranks import parent_of
from gluon_mp.base.slices import even_slices
from gluon_mp.cluster.flags import DeviceFlags

DEFAULT_PORT = 29400


class Topology(NamedTuple):
    """A node is one run of the command: a machine, or a Slurm task."""

    processes: int
    nodes: int = 1
    node: int = 0
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    neighbours: int = 1  # The nodes on this machine, this one included.
    neighbour: int = 0
    cores: int = 1  # For this node.
    gpus: tuple[str, ...] = ()  # The identities of this node's GPUs.
    step: str = ""  # Slurm's job and step.


def find_topology(flags: DeviceFlags, environment: Mapping[str, str] = os.environ) -> Topology:
    if flags.processes < 1 or not flags.timeout > 0:
        raise UserError("--processes and --timeout must be positive.")
    place = Topology(flags.processes, cores=usable_cores())
    if flags.nodes is not None:
        if flags.nodes > 1 and (flags.node_rank is None or flags.coordinator is None):
            raise UserError("--nodes needs --node_rank and --coordinator on every machine.")
        place = place._replace(nodes=flags.nodes, node=flags.node_rank or 0)
        if not 0 <= place.node < place.nodes:
            raise UserError(
                f"--node_rank {place.node} is not from 0 to below --nodes {place.nodes}."
            )
    elif _is_task_of_srun(environment):
        place = _under_srun(place, environment)
    elif flags.node_rank is not None or flags.coordinator is not None:
        raise UserError("--node_rank and --coordinator need --nodes.")
    if flags.coordinator is not None:
        address = re.fullmatch(r"([\w.-]+)(?::(\d+))?", flags.coordinator)
        if not address or not 0 < int(address[2] or 1) < 2**16:
            raise UserError(f"--coordinator takes HOST or HOST:PORT, not {flags.coordinator!r}.")
        place = place._replace(host=address[1], port=int(address[2] or place.port))
    return place


def _is_task_of_srun(slurm: Mapping[str, str]) -> bool:
    """A batch script also has SLURM_NTASKS, but only srun starts the other tasks."""
    has_step = "SLURM_STEP_NUM_TASKS" in slurm
    return has_step and not _in_batch_script(slurm) and not _in_interactive_shell(slurm)


def _in_batch_script(slurm: Mapping[str, str]) -> bool:
    """sbatch passes on the variables of the step in which it was called."""
    with contextlib.suppress(OSError):  # The daemon's title is slurmstepd: [JOB.STEP].
        daemon = parent_of(int(slurm.get("SLURM_TASK_PID", 0)))
        return b".batch]" in Path(f"/proc/{daemon}/cmdline").read_bytes()
    return False


def _in_interactive_shell(slurm: Mapping[str, str]) -> bool:
    """In `srun --pty bash`, a command that is typed runs once, however many tasks there are.

    The tasks of an srun that is typed there inherit the variable, but have no terminal.
    """
    if "SLURM_PTY_PORT" not in slurm or slurm.get("SLURM_PROCID", "0") != "0":
        return False
    task = slurm.get("SLURM_TASK_PID")
    if task == str(os.getpid()):  # srun --pty gluon-mp ...
        return False
    stdin = Path(f"/proc/{task}/fd/0")
    return not stdin.exists() or os.readlink(stdin).startswith("/dev/pts/")


def _under_srun(place: Topology, slurm: Mapping[str, str]) -> Topology:
    tasks = [  # "2(x3),1" is two tasks on each of three machines, and one on a fourth.
        int(count)
        for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", slurm["SLURM_STEP_TASKS_PER_NODE"])
        for _ in range(int(times or 1))
    ]
    neighbours = tasks[int(slurm["SLURM_NODEID"])]
    first_host = re.sub(r"\[(\d+)[^\]]*\]", r"\1", slurm["SLURM_STEP_NODELIST"]).split(",")[0]
    step = int(slurm["SLURM_JOB_ID"]) * 16 + int(slurm["SLURM_STEP_ID"])
    bound = place.cores * neighbours <= int(slurm.get("SLURM_CPUS_ON_NODE", 0))
    cores = int(slurm.get("SLURM_CPUS_PER_TASK", place.cores // (1 if bound else neighbours)))
    return place._replace(
        nodes=sum(tasks),
        node=int(slurm["SLURM_PROCID"]),
        host=first_host if len(tasks) > 1 else "127.0.0.1",
        port=20000 + step % 10000,  # Jobs that share a machine get different ones.
        step=f"{slurm['SLURM_JOB_ID']}.{slurm['SLURM_STEP_ID']}",
        neighbours=neighbours,
        neighbour=int(slurm["SLURM_LOCALID"]),
        cores=min(cores, place.cores),
    )


class Seats(NamedTuple):
    """A node's workers are numbers `first` and up of the `count` that divide its devices."""

    first: int
    count: int  # type: ignore[assignment]


def arrange(places: Sequence[Topology]) -> list[Seats]:
    """Nodes that name the same GPUs divide them, and a node with GPUs of its own keeps all."""
    seats = []
    for place in places:
        if not place.gpus:
            first, count = place.neighbour * place.processes, place.neighbours * place.processes
        else:
            rivals = [other for other in places if other.gpus == place.gpus]
            first = sum(other.processes for other in rivals if other.node < place.node)
            count = sum(other.processes for other in rivals)
            if count > len(place.gpus):
                first, count = 0, place.processes
        seats.append(Seats(first, count))
    return seats


def crowding(places: Sequence[Topology], seats: Sequence[Seats]) -> str | None:
    """A warning if several nodes end up on one GPU."""
    users = defaultdict(list)
    for place, (first, count) in zip(places, seats):
        for share in even_slices(len(place.gpus), count)[first : first + place.processes]:
            for gpu in place.gpus[share]:
                users[gpu].append(str(place.node))
    crowded = next((nodes for nodes in users.values() if len(nodes) > 1), None)
    if crowded is None:
        return None
    return (
        f"Nodes {' and '.join(crowded)} share one GPU, so they are no faster than one. List all of "
        "the machine's GPUs in --gpus, which they divide, or give srun --gpus-per-task."
    )
