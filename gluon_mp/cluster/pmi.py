"""Introduces one machine's workers to each other for MPI, as mpiexec would.

Under mpiexec the workers would not be the launcher's children, so it could neither signal one nor
name the one that died. MPICH asks only for a shared dictionary and a barrier, in lines of text:
version 1 of the Process Management Interface. No gradient passes through here.
"""

import contextlib
import importlib.metadata
import secrets
import socket
import threading
from collections.abc import Iterator

# Shared memory only, so that no port is opened. Containers often forbid cross-memory attach.
_SETTINGS = {
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "MPIR_CVAR_PMI_VERSION": "1",
    "UCX_TLS": "self,sysv",
}


def find_mpich() -> str | None:
    """The library of the mpich wheel. mpi4py might find another MPI, which speaks no PMI 1."""
    try:
        files = importlib.metadata.files("mpich") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((str(file.locate()) for file in files if file.name == "libmpi.so.12"), None)


class Introducer:
    def __init__(self, workers: int, library: str) -> None:
        self._settings = _SETTINGS | {"MPI4PY_LIBMPI": library}
        self._size, self._barrier = workers, threading.Barrier(workers)
        self._values = {"PMI_process_mapping": f"(vector,(0,1,{workers}))"}  # All on one machine.
        self._fixed = {
            "init": "response_to_init pmi_version=1 pmi_subversion=1",
            "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
            "get_appnum": "appnum appnum=0",
            "get_universe_size": f"universe_size size={workers}",
            "get_my_kvsname": f"my_kvsname kvsname=job{secrets.token_hex(8)}",  # Names its memory.
            "finalize": "finalize_ack",
        }

    @contextlib.contextmanager
    def seat(self, rank: int) -> Iterator[tuple[dict[str, str], list[int]]]:
        """A worker's variables, and the file descriptors that it must inherit."""
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=(ours,), daemon=True).start()
        own = {"PMI_FD": str(theirs.fileno()), "PMI_RANK": str(rank), "PMI_SIZE": str(self._size)}
        with theirs:
            yield self._settings | own, [theirs.fileno()]

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection, connection.makefile() as lines:
            for line in lines:
                fields = dict(field.partition("=")[::2] for field in line.split())
                if (answer := self._answer(fields)) is None:
                    return
                connection.sendall(f"cmd={answer}\n".encode())

    def _answer(self, fields: dict[str, str]) -> str | None:
        match fields.get("cmd"):
            case "put":
                self._values[fields["key"]] = fields["value"]
                return "put_result rc=0"
            case "get" if fields["key"] in self._values:
                return f"get_result rc=0 value={self._values[fields['key']]}"
            case "get":
                return "get_result rc=-1 msg=not_found"
            case "barrier_in":
                self._barrier.wait()
                return "barrier_out"
            case command if command in self._fixed:
                return f"{self._fixed[command]} rc=0"
        return None  # Such as "abort". The launcher sees the worker end.
