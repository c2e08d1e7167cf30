"""The flags that choose the hardware. None of them changes the result."""

from dataclasses import dataclass
from typing import Literal

from gluon_mp.comm.workers import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class DeviceFlags:
    """The hardware. None of these changes the result."""

    gpus: str | None = None
    """This machine's GPUs, as in 0,1,2,3."""
    cpu_contexts: int | None = None
    """Run the multi-device code on this many CPU contexts. Without it, one uses all cores."""
    pieces: int = 1
    """Cut each device's rows into this many times more micro-batches, to save memory. A full GPU
    doubles it by itself."""
    kernels: Literal["auto", "native", "plain"] = "auto"
    """Our C++ operators, or MXNet's own. auto is native on CPUs."""
    processes: int = 1
    """Worker processes on this machine. They divide its devices and cores."""
    kvstore: Literal["device", "local", "nccl", "tree", "dist_sync", "mpi", "horovod"] = "device"
    """How gradients are summed. Processes use MPI, unless this is dist_sync or horovod."""
    nodes: int | None = None
    """Machines that run this command. Under srun, Slurm gives this and the next two."""
    node_rank: int | None = None
    """This machine's number, from 0. Machine 0 writes the run folder."""
    coordinator: str | None = None
    """Machine 0's address, as HOST or HOST:PORT."""
    timeout: float = DEFAULT_TIMEOUT
    """Seconds to wait for a worker that has not arrived or does not answer."""


@dataclass(frozen=True)
class ClusterFlags:
    """The processes, and the machines that they run on."""

    gpus: str | None = None
    """This machine's GPUs, as in 0,1,2,3. Each process sees its share, as gpu(0) and up."""
    processes: int = 1
    """Worker processes on this machine. They divide its GPUs and cores."""
    nodes: int | None = None
    """Machines that run this command. Under srun, Slurm gives this and the next two."""
    node_rank: int | None = None
    """This machine's number, from 0."""
    coordinator: str | None = None
    """Machine 0's address, as HOST or HOST:PORT."""
    timeout: float = DEFAULT_TIMEOUT
    """Seconds to wait for a worker that has not arrived or does not answer."""
