"""Running a function as every worker of the job that the device flags describe."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import mxnet as mx

from gluon_mp.base.console import show_messages
from gluon_mp.base.cuda_build import prepare_for
from gluon_mp.base.errors import RunStopped, UserError, explain
from gluon_mp.base.launched import ERROR_VARIABLE
from gluon_mp.base.local_ranks import local_rank
from gluon_mp.cluster import visible_gpus
from gluon_mp.cluster.devices import choose_contexts, gpu_ids, name_of
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.launcher import Program, announce, supervise
from gluon_mp.cluster.topology import find_topology
from gluon_mp.cluster.tree_probe import tree_or_device
from gluon_mp.comm.engines import ENGINES, connect
from gluon_mp.comm.kvstores import create_store
from gluon_mp.comm.mpi_start import started_by_mpiexec
from gluon_mp.comm.workers import TIMEOUT_VARIABLE, Workers
from gluon_mp.ops.choice import DType, choose_kernels
from gluon_mp.ops.kernels import PLAIN, Kernels

PLACE_VARIABLE = "GLUON_MP_PLACE"  # "ENGINE i n": it is worker i of n that share the devices.


class Job(NamedTuple):
    workers: Workers
    contexts: list[mx.Context]
    kvstore: str = "device"  # Between this worker's contexts.
    kernels: Kernels = PLAIN

    def new_store(self) -> Any:
        return create_store(self.kvstore, self.contexts, self.workers)

    def count_devices(self) -> int:
        return int(self.workers.total([len(self.contexts)])[0])

    def alone(self) -> "Job":
        """This worker's first device, as a job of its own."""
        return Job(Workers(), self.contexts[:1], kernels=self.kernels)

    def describe(self) -> str:
        devices = self.workers.gather(", ".join(map(name_of, self.contexts)))
        if len(devices) == 1:
            return devices[0]
        return "; ".join(f"rank {rank}: {names}" for rank, names in enumerate(devices))


def run_job(
    flags: DeviceFlags,
    command: Sequence[str],
    work: Callable[[Job], None],
    dtype: DType = "float32",
    identity: Mapping[str, str] | None = None,
) -> None:
    """The launcher runs `command` as each worker. It must lead back to this call.

    `identity` holds flags and their values. A node that has others is not let into the job.
    """

    def with_kernels(job: Job) -> None:
        work(job._replace(kernels=choose_kernels(flags.kernels, job.contexts[0], dtype)))

    prepare_for(dtype)
    if PLACE_VARIABLE in os.environ:
        engine, index, sharers = os.environ[PLACE_VARIABLE].split()
        _work_and_exit(engine, flags, (int(index), int(sharers)), with_kernels)
    gpus = gpu_ids(flags)
    if flags.kvstore == "horovod":
        if flags.processes > 1 or flags.nodes:
            raise UserError("horovodrun starts Horovod's workers. Drop --processes and --nodes.")
        if not local_rank():
            raise UserError("Start --kvstore horovod with horovodrun. See docs/distributed.md.")
        _work_and_exit("horovod", flags, local_rank(), with_kernels)
    engine = "dist_sync" if flags.kvstore == "dist_sync" else "mpi"
    if started_by_mpiexec() and not flags.nodes:
        if engine != "mpi" or flags.processes > 1:
            raise UserError("mpiexec starts MPI's workers. Drop --processes and --kvstore.")
        _work_and_exit("mpi", flags, local_rank(), with_kernels)
    place = find_topology(flags)
    if place.nodes * place.processes == 1:
        with_kernels(_join(Workers(), flags, choose_contexts(flags)))
        return
    program = Program(
        command,
        lambda index, sharers: {PLACE_VARIABLE: f"{engine} {index} {sharers}"},
        announces_itself=True,
        identity={**(identity or {}), "--kvstore": engine},
        engine=engine,
    )
    supervise(program, place._replace(gpus=visible_gpus.identities(gpus)), flags.timeout)


def _join(workers: Workers, flags: DeviceFlags, contexts: list[mx.Context]) -> Job:
    kvstore: str = "device" if flags.kvstore in ENGINES else flags.kvstore
    if os.environ.pop("MXNET_KVSTORE_USETREE", "0") == "1" and kvstore == "device":
        kvstore = "tree"
    if kvstore == "tree" and len(contexts) > 1:
        kvstore = tree_or_device(contexts)
    create_store(kvstore, contexts[:1])  # To refuse an unusable one before any work.
    return Job(workers, contexts, kvstore)


def _work_and_exit(
    engine: str, flags: DeviceFlags, seat: tuple[int, int] | None, work: Callable[[Job], None]
) -> NoReturn:
    """Leaves by `os._exit`, because an engine's own shutdown waits for workers that have died."""
    status, rank = 0, "?"
    os.environ[TIMEOUT_VARIABLE] = str(flags.timeout)
    try:
        # An engine may start CUDA, and then it is too late to choose the visible GPUs.
        contexts = choose_contexts(flags, *seat) if seat else None
        workers = connect(engine)
        rank = str(workers.rank)
        show_messages(workers.rank == 0)
        announce()
        work(_join(workers, flags, contexts or choose_contexts(flags, *workers.seat)))
        workers.leave()
    except BaseException as error:
        known = explain(error) or RunStopped(traceback.format_exc().rstrip())
        status = known.status
        if ERROR_VARIABLE in os.environ:
            with contextlib.suppress(OSError):
                Path(os.environ[ERROR_VARIABLE]).write_text(str(known), "utf-8")
        else:
            print(f"Rank {rank}: {known}", file=sys.stderr)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
