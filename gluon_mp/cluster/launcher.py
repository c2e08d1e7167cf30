"""Starts a node's share of a job, and ends all of it when any part fails."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base import cuda_build
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.base.launched import ERROR_VARIABLE, SIZE_VARIABLE, own_python
from gluon_mp.cluster.link import Agreement, Link, Roster, meet
from gluon_mp.cluster.pmi import PMIServer
from gluon_mp.cluster.rendezvous import KEY_VARIABLE
from gluon_mp.cluster.servers import SocketActivation
from gluon_mp.cluster.signals import STOP_SIGNALS, noting_signals
from gluon_mp.cluster.topology import Topology
from gluon_mp.cluster.visible_gpus import VISIBLE_VARIABLE
from gluon_mp.cluster.watchdog import watchdog
from gluon_mp.comm.workers import RANK_VARIABLE, TIMED_OUT, TIMEOUT_VARIABLE

# A preexec_fn would need a fork, at which MXNet deadlocks if another thread is computing.
_PRELUDE = """\
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
for number in (signal.SIGPIPE, signal.SIGXFSZ): signal.signal(number, signal.SIG_DFL)
for number in {ignored}: signal.signal(number, signal.SIG_IGN)
if os.getppid() == {parent}: os.execvp(sys.argv[1], sys.argv[1:])
"""
# Every process of dist_sync would try to bind PORT, and a role would start MXNet's own server.
_NOT_PASSED_ON = {KEY_VARIABLE, "PORT", "DMLC_ROLE"}
# They only add, so they need no CUDA.
_SERVER_SETTINGS = {"OMP_NUM_THREADS": "1", cuda_build.FOLDER_VARIABLE: "", VISIBLE_VARIABLE: ""}


class Program(NamedTuple):
    """What each worker runs."""

    command: Sequence[str]
    # The variables for worker i of the n that divide the devices.
    variables: Callable[[int, int], dict[str, str]]
    announces_itself: bool  # By `announce`. Until then, a stop signal simply ends it.
    identity: Mapping[str, str]  # What tells this job from another. A name is a flag or the like.
    engine: str | None = None  # A user's program does not say.


def announce() -> None:
    """For a worker to say that it can take a stop signal from now on."""
    if ERROR_VARIABLE in os.environ:
        Path(os.environ[ERROR_VARIABLE]).with_suffix(".ready").touch()


def supervise(program: Program, place: Topology, timeout: float) -> None:
    """Run the program as each of this node's workers. Raises the job's first error."""
    links: list[Link] = []
    try:
        roster = meet(place, program.identity, timeout, links)
        with tempfile.TemporaryDirectory(prefix="gluon_mp") as errors:
            node = _Node(program, place, roster, Path(errors), timeout)
            with noting_signals(node.forward):
                try:
                    node.run(links)
                finally:
                    node.end()
    except (RunStopped, UserError) as error:
        for link in links:
            link.send(error=str(error), status=getattr(error, "status", 2))
        raise
    finally:
        if links:
            time.sleep(0.5)  # Closing with unread heartbeats would discard the last message.
        for link in links:
            link.connection.close()


class _Node:
    def __init__(
        self, program: Program, place: Topology, roster: Roster, errors: Path, timeout: float
    ) -> None:
        self._program, self._place, self._roster = program, place, roster
        self._errors, self._timeout = errors, timeout
        self._signal = 0  # The stop signal, once one has come.
        self._stopped_early = False
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._services: dict[str, subprocess.Popen[bytes]] = {}
        self._shared = {name: os.environ[name] for name in os.environ.keys() - _NOT_PASSED_ON} | {
            "DMLC_PS_ROOT_URI": roster.scheduler_address,
            "DMLC_PS_ROOT_PORT": str(roster.scheduler_port),
            "DMLC_NODE_HOST": roster.own_address,
            "DMLC_NUM_SERVER": str(place.nodes),
            "DMLC_NUM_WORKER": str(sum(roster.processes)),
            SIZE_VARIABLE: str(sum(roster.processes)),
            TIMEOUT_VARIABLE: str(timeout),
        }

    def run(self, links: list[Link]) -> None:
        """Until the workers of all nodes are done, as the servers must stay that long."""
        engine, leads = self._program.engine, self._place.node == 0
        agreement, offered_done = Agreement(links, leads), False
        with contextlib.ExitStack() as stack:
            stack.callback((pmi := PMIServer(self._roster, self._place.node)).close)
            # Node 0 says when the servers start. They let anyone in, so only if they are needed.
            if activation := SocketActivation(self._roster) if leads and not engine else None:
                stack.callback(activation.close)
            if engine == "dist_sync" or not leads:
                agreement.offer("servers")
            # Our own workers start no program that could outlive them.
            watch = None if engine else stack.enter_context(watchdog())
            self._start_workers(pmi, watch)
            while True:
                wait([*pmi.unread, *(link.connection for link in links)], 0.05)
                if (values := pmi.serve()) is not None:
                    agreement.offer("barrier", values)
                if activation and activation.is_triggered():
                    agreement.offer("servers")
                for topic, values in agreement.reached():
                    if topic == "barrier":
                        pmi.release(values)
                    elif topic == "servers":
                        self._start_servers()
                    else:
                        return
                if self._finished() and not offered_done:
                    agreement.offer("done")
                    offered_done = True

    def _start_servers(self) -> None:
        for role in ["scheduler", "server"] if self._place.node == 0 else ["server"]:
            own = _SERVER_SETTINGS | {ERROR_VARIABLE: str(self._errors / role)}
            command = [*own_python("gluon_mp.cluster.servers"), role]
            self._services[role] = spawn(command, self._shared | own, ignored=STOP_SIGNALS)

    def _start_workers(self, pmi: PMIServer, watch: Callable[[int], object] | None) -> None:
        place, (first, sharers) = self._place, self._roster.seats
        threads = {"OMP_NUM_THREADS": str(max(1, place.cores // place.processes))}
        for index in range(place.processes):
            rank = sum(self._roster.processes[: place.node]) + index
            own = self._program.variables(first + index, sharers) | {
                "DMLC_ROLE": "worker",
                RANK_VARIABLE: str(rank),
                ERROR_VARIABLE: str(self._errors / str(rank)),
            }
            with pmi.seat(rank) as (mpi, inherited):
                environment = threads | self._shared | own | mpi
                self._workers[rank] = spawn(self._program.command, environment, inherited=inherited)
            if watch:
                watch(self._workers[rank].pid)

    def forward(self, number: int) -> None:
        self._signal = number
        ready = [(self._errors / f"{rank}.ready").exists() for rank in self._workers]
        if not ready or (self._program.announces_itself and not all(ready)):
            self._stopped_early = True  # There is nothing to save, and an import to interrupt.
            return
        for worker in self._workers.values():
            worker.send_signal(number)

    def _finished(self) -> bool:
        """Whether all workers have ended well. Raises if anything has ended badly."""
        if self._stopped_early:
            raise self._interruption()
        if failed := [rank for rank, worker in self._workers.items() if worker.poll()]:
            raise self._failure(failed)
        for role, service in self._services.items():
            if service.poll():
                report = self._errors / role
                fate = report.read_text("utf-8") if report.exists() else _fate(service.returncode)
                status = 2 if report.exists() else 1
                raise RunStopped(f"The {role} on node {self._place.node} {fate}.", status)
        return all(worker.returncode == 0 for worker in self._workers.values())

    def end(self) -> None:
        children = [*self._workers.values(), *self._services.values()]
        for child in children:
            # With its own children, such as a shell's. Inside an engine, nothing milder is heard.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        for child in children:
            child.wait()

    def _interruption(self) -> RunStopped:
        return RunStopped("Interrupted.", status=128 + self._signal)

    def _failure(self, failed: list[int]) -> RunStopped:
        if self._signal and self._workers[failed[0]].returncode == -self._signal:
            return self._interruption()
        if reports := [path for rank in failed if (path := self._errors / str(rank)).exists()]:
            first = min(reports, key=lambda path: path.stat().st_mtime_ns)
            status = self._workers[int(first.name)].returncode
            report = first.read_text("utf-8")
            return RunStopped(report if status > 128 else f"Rank {first.name}: {report}", status)
        status = self._workers[failed[0]].returncode
        if status != TIMED_OUT:
            return RunStopped(f"Rank {failed[0]} {_fate(status)}.", status if status > 0 else 1)
        time.sleep(2)  # For the others that are only waiting to give up too.
        silent = [str(rank) for rank, worker in self._workers.items() if worker.poll() is None]
        if ended := [str(rank) for rank, worker in self._workers.items() if worker.poll() == 0]:
            return RunStopped(
                f"Rank {', '.join(ended)} ended while rank {failed[0]} waited for it. Every rank "
                "must make the same number of updates."
            )
        who = f"Rank {', '.join(silent)}" if silent else "A server, or a worker on another node,"
        return RunStopped(f"{who} did not answer for {self._timeout:g} s (--timeout).")


def spawn(
    command: Sequence[str],
    environment: dict[str, str],
    ignored: Sequence[int] = (),
    inherited: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    """A child that never outlives this thread.

    It ignores the signals `ignored`: Slurm signals every process, and servers must stay while the
    workers save.
    """
    prelude = _PRELUDE.format(parent=os.getpid(), ignored=list(map(int, ignored)))
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", prelude, *command],
        env=environment,
        stdin=subprocess.DEVNULL,
        pass_fds=inherited,
        start_new_session=True,  # Ctrl-C reaches only the launcher, which passes it on once.
    )


def _fate(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"
