"""Starts a node's share of a dist_sync job, and ends all of it when any part fails."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cluster.link import Link, Roster, meet
from gluon_mp.cluster.topology import Topology
from gluon_mp.comm.workers import RANK_VARIABLE, TIMED_OUT, TIMEOUT_VARIABLE

PLACE_VARIABLE = "GLUON_MP_PLACE"  # "i n": the worker is number i of n that share the devices.
ERROR_VARIABLE = "GLUON_MP_ERROR_FILE"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1
# MXNet's import never returns in a scheduler or server. They must outlive a stop signal, which
# Slurm sends to every process, so that the workers can finish their update.
_SERVE = "import signal as s; s.signal(2, s.SIG_IGN); s.signal(15, s.SIG_IGN); import gluon_mp"


def supervise(command: Sequence[str], place: Topology, timeout: float) -> None:
    """Run `command` as each of this node's workers. Raises the job's first error."""
    links: list[Link] = []
    try:
        roster = meet(place, timeout, links)
        with tempfile.TemporaryDirectory(prefix="gluon_mp") as errors:
            node = _Node(Path(errors), timeout)
            handlers = {number: signal.signal(number, node.forward) for number in STOP_SIGNALS}
            try:
                node.start(command, place, roster)
                _watch(node, links, leads=place.node == 0)
            finally:
                node.end()
                for number, handler in handlers.items():
                    signal.signal(number, handler)
    except (RunStopped, UserError) as error:
        for link in links:
            link.send(error=str(error), status=getattr(error, "status", 2))
        raise
    finally:
        if links:
            time.sleep(0.5)  # Closing with unread heartbeats would discard the last message.
        for link in links:
            link.connection.close()


def _watch(node: "_Node", links: list[Link], leads: bool) -> None:
    """Servers must stay until the workers of all nodes are done, which node 0 announces."""
    done: set[int] = set()
    told = False
    while True:
        done.update(link.node for link in links if link.receive(node.timeout).get("done"))
        finished = node.finished()
        everyone = finished and len(done) == len(links)
        if not told and (everyone if leads else finished):
            told = True
            for link in links:
                link.send(done=True)
        if everyone:
            return
        time.sleep(0.05)


class _Node:
    def __init__(self, errors: Path, timeout: float) -> None:
        self.timeout = timeout
        self._errors = errors
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._services: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, command: Sequence[str], place: Topology, roster: Roster) -> None:
        shared = os.environ | {
            "DMLC_PS_ROOT_URI": roster.scheduler_address,
            "DMLC_PS_ROOT_PORT": str(roster.scheduler_port),
            "DMLC_NODE_HOST": roster.own_address,
            "DMLC_NUM_SERVER": str(place.nodes),
            "DMLC_NUM_WORKER": str(roster.workers),
            TIMEOUT_VARIABLE: str(self.timeout),
        }
        shared.pop("PORT", None)  # Every process would try to bind it.
        for role in ["scheduler", "server"] if place.node == 0 else ["server"]:
            self._services[f"The {role} on node {place.node}"] = _spawn(
                [sys.executable, "-c", _SERVE], shared | {"DMLC_ROLE": role, "OMP_NUM_THREADS": "1"}
            )
        threads = {"OMP_NUM_THREADS": str(max(1, place.cores // place.processes))}
        sharers = place.neighbours * place.processes
        for index in range(place.processes):
            rank = roster.first_rank + index
            own = {
                "DMLC_ROLE": "worker",
                RANK_VARIABLE: str(rank),
                PLACE_VARIABLE: f"{place.neighbour * place.processes + index} {sharers}",
                ERROR_VARIABLE: str(self._errors / str(rank)),
            }
            self._workers[rank] = _spawn(command, threads | shared | own)

    def forward(self, number: int, _: FrameType | None) -> None:
        for worker in self._workers.values():
            worker.send_signal(number)

    def finished(self) -> bool:
        """Whether all workers have ended well. Raises if anything has ended badly."""
        if failed := [rank for rank, worker in self._workers.items() if worker.poll()]:
            raise self._failure(failed)
        for name, service in self._services.items():
            if service.poll():
                raise RunStopped(f"{name} {_fate(service.returncode)}.")
        return all(worker.returncode == 0 for worker in self._workers.values())

    def end(self) -> None:
        children = [*self._workers.values(), *self._services.values()]
        for child in children:
            child.kill()  # Inside an engine, nothing milder is heard.
        for child in children:
            child.wait()

    def _failure(self, failed: list[int]) -> RunStopped:
        if reports := [path for rank in failed if (path := self._errors / str(rank)).exists()]:
            first = min(reports, key=lambda path: path.stat().st_mtime_ns)
            status = self._workers[int(first.name)].returncode
            return RunStopped(f"Rank {first.name}: {first.read_text('utf-8')}", status)
        status = self._workers[failed[0]].returncode
        if status != TIMED_OUT:
            return RunStopped(f"Rank {failed[0]} {_fate(status)}.", status if status > 0 else 1)
        time.sleep(2)  # For the others that are only waiting to give up too.
        silent = [str(rank) for rank, worker in self._workers.items() if worker.poll() is None]
        who = f"Rank {', '.join(silent)}" if silent else "A server, or a worker on another node,"
        return RunStopped(f"{who} did not answer for {self.timeout:g} s (--timeout).")


def _spawn(command: Sequence[str], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C reaches only the launcher, which passes it on once.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),  # Never outlive it.
    )


def _fate(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"
