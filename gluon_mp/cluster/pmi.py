"""A PMI server, through which a job's workers find each other for MPI, as under mpiexec.

Under mpiexec the workers would not be the launcher's children, so it could neither signal one nor
name the one that died. MPICH asks only for a shared dictionary and a barrier, in lines of text:
version 1 of the Process Management Interface. No gradient passes through here.
"""

import array
import contextlib
import fcntl
import importlib.metadata
import itertools
import os
import secrets
import socket
import struct
from collections.abc import Iterator
from multiprocessing.connection import wait

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.link import Roster

# Containers often forbid cross-memory attach.
_EVERYWHERE = {"MPIR_CVAR_CH4_CMA_ENABLE": "0", "MPIR_CVAR_PMI_VERSION": "1"}
# No port is opened. UCX must be able to reach the others, though MPICH's own memory carries the
# data. Its other kind of memory, sysv, is open to the user's group.
_ONE_MACHINE = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,posix", "UCX_MM_SEG_SIZE": "1k"}
_SIOCGIFCONF = 0x8912


def mpich_library() -> str:
    """The mpich wheel's. mpi4py might find another MPI, which speaks no PMI 1."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mpich") or []:
            if file.name == "libmpi.so.12":
                return str(file.locate())
    raise UserError("Several processes need MPI. Install it with: pip install 'mpich<6'")


def _between_machines(address: str) -> dict[str, str]:
    """TCP, on the interface that reaches node 0, unless the user has chosen another way."""
    usual = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": _interface_of(address)}
    chosen = {name: os.environ.get(name, value) for name, value in usual.items()}
    return chosen | {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_CH4_OFI_MAX_NICS": "1"}


def _interface_of(address: str) -> str:
    table = array.array("B", bytes(40 * 1024))  # A name and an address in each 40 bytes.
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SIOCGIFCONF, struct.pack("iP", len(table), table.buffer_info()[0]))
    names = {number: name for name, number in struct.iter_unpack("16s4x4s16x", table)}
    return os.fsdecode(names.get(socket.inet_aton(address), b"lo").rstrip(b"\0"))


class PMIServer:
    """It answers this node's workers. The launcher takes their barriers to the other nodes."""

    def __init__(self, roster: Roster, node: int) -> None:
        network = _between_machines(roster.own_address) if roster.processes[1:] else _ONE_MACHINE
        self._size, self._local = sum(roster.processes), roster.processes[node]
        self._settings = _EVERYWHERE | network | {"MPI4PY_LIBMPI": mpich_library()}
        self.unread: dict[socket.socket, bytes] = {}  # From each worker.
        self._held: dict[socket.socket, str] = {}  # The answers that wait for a barrier.
        self._values = {"PMI_process_mapping": _mapping(roster.processes)}
        self._new: dict[str, str] = {}
        self._fixed = {
            "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
            "get_appnum": "appnum appnum=0",
            "get_universe_size": f"universe_size size={self._size}",
            "get_my_kvsname": f"my_kvsname kvsname=job{secrets.token_hex(8)}",  # Names its memory.
            "finalize": "finalize_ack",
        }

    @contextlib.contextmanager
    def seat(self, rank: int) -> Iterator[tuple[dict[str, str], list[int]]]:
        """A worker's variables, and the file descriptors that it must inherit."""
        ours, theirs = socket.socketpair()
        self.unread[ours] = b""
        own = {"PMI_FD": str(theirs.fileno()), "PMI_RANK": str(rank), "PMI_SIZE": str(self._size)}
        with theirs:
            yield self._settings | own, [theirs.fileno()]

    def serve(self) -> dict[str, str] | None:
        """Answer what has been asked. As the last worker comes to a barrier, return what is new."""
        held = len(self._held)
        for worker in [worker for worker in self.unread if wait([worker], 0)]:
            try:
                if not (data := worker.recv(2**12)):
                    raise ConnectionError
                *lines, self.unread[worker] = (self.unread[worker] + data).split(b"\n")
                for line in lines:
                    self._answer(worker, dict(f.partition("=")[::2] for f in line.decode().split()))
            except OSError:  # The launcher sees the worker end.
                del self.unread[worker]
                worker.close()
        return self._new if held < len(self._held) == self._local else None

    def release(self, values: dict[str, str]) -> None:
        """End the barrier, with what is new on all nodes."""
        self._values |= values
        for worker, answer in self._held.items():
            with contextlib.suppress(OSError):
                _send(worker, answer)
        self._held, self._new = {}, {}

    def close(self) -> None:
        for worker in self.unread:
            worker.close()

    def _answer(self, worker: socket.socket, fields: dict[str, str]) -> None:
        match fields.get("cmd"):
            case "init":  # A barrier too, so that no port stands open while others still start.
                self._held[worker] = "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case "barrier_in":
                self._held[worker] = "barrier_out"
            case "put":
                self._values[fields["key"]] = self._new[fields["key"]] = fields["value"]
                _send(worker, "put_result rc=0")
            case "get" if fields["key"] in self._values:
                _send(worker, f"get_result rc=0 value={self._values[fields['key']]}")
            case "get":
                _send(worker, "get_result rc=-1 msg=not_found")
            case command if command in self._fixed:
                _send(worker, f"{self._fixed[command]} rc=0")
            case _:  # Such as "abort".
                raise ConnectionError


def _send(worker: socket.socket, answer: str) -> None:
    worker.sendall(f"cmd={answer}\n".encode())


def _mapping(processes: list[int]) -> str:
    """Blocks of (first node, nodes, processes on each)."""
    groups = itertools.groupby(range(len(processes)), processes.__getitem__)
    runs = [(list(nodes), count) for count, nodes in groups]
    return f"(vector,{','.join(f'({nodes[0]},{len(nodes)},{count})' for nodes, count in runs)})"
