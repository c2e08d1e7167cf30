"""The rendezvous at node 0. Both ends prove they have the job's key before anything is read."""

import contextlib
import errno
import os
import secrets
import socket
import struct
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from pathlib import Path

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.topology import Topology

KEY_VARIABLE = "GLUON_MP_KEY"
_KEY_FILE = "~/.gluon_mp/key"
_CALLERS = 128  # At a time, of those that have proved nothing yet.
_ANSWER_SECONDS = 10
_ACCEPTED = b"+"


def job_key() -> bytes:
    if given := os.environ.get(KEY_VARIABLE, "").strip():
        return os.fsencode(given)
    path = Path(_KEY_FILE).expanduser()
    try:
        if not path.exists():
            _make_key(path)
        key, mode = path.read_bytes().strip(), path.stat().st_mode
    except OSError as error:
        raise UserError(
            f"A job's machines share a key, and {path} cannot hold it: {error.strerror}. Set "
            f"{KEY_VARIABLE} to the same secret on each."
        ) from error
    if mode & 0o077:
        raise UserError(f"Other users have access to the key. Run: chmod 600 {path}")
    if not key:
        raise UserError(f"{path} is empty. Copy node 0's, or on node 0 delete it.")
    return key


def _make_key(path: Path) -> None:
    """Machines that share a home race to make it. A link is whole, and replaces nothing."""
    path.parent.mkdir(0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
        print(secrets.token_hex(32), file=file, flush=True)
        with contextlib.suppress(FileExistsError):
            os.link(file.name, path)


def connect_to_rendezvous(host: str, port: int, key: bytes) -> socket.socket:
    """A connection to node 0. After an OSError, try again."""
    with socket.create_connection((host, port), 2) as connection:
        connection.settimeout(None)  # The challenge reads the descriptor itself.
        limit = struct.pack("ll", _ANSWER_SECONDS, 0)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, limit)
        try:
            _prove(connection, key, answer_challenge, deliver_challenge)
        except AuthenticationError:
            raise UserError(
                f"Node 0 at {host}:{port} has another key. If it is this job's, copy its "
                f"{_KEY_FILE} to this machine, or set {KEY_VARIABLE} to the same secret on each. "
                "If it is another job's, choose another port in --coordinator."
            ) from None
        except (AssertionError, EOFError, BlockingIOError) as error:
            raise ConnectionError("what listens there did not finish the challenge") from error
        if connection.recv(1) != _ACCEPTED:
            raise ConnectionError("it has too many callers")
        return connection.dup()


def _prove(connection: socket.socket, key: bytes, *steps: Callable[..., None]) -> None:
    """Each step reads at most 256 bytes."""
    with Connection(os.dup(connection.fileno())) as messages:
        for step in steps:
            step(messages, key)


class RendezvousServer:
    """Each caller has a thread, so a slow one holds up nobody. Too many push each other out."""

    def __init__(self, place: Topology, key: bytes) -> None:
        self.listener, self._key = _listen(place), key
        self.listener.setblocking(False)
        self._threads = ThreadPoolExecutor(2 * _CALLERS)
        self._callers: dict[socket.socket, tuple[str, Future[None]]] = {}
        self._has_warned = False

    def authenticated(self) -> list[socket.socket]:
        """Those that have proved themselves since the last call. It does not wait."""
        with contextlib.suppress(OSError):  # Nobody is there, or no longer.
            connection, (address, _) = self.listener.accept()
            steps = deliver_challenge, answer_challenge
            proof = self._threads.submit(_prove, connection, self._key, *steps)
            self._callers[connection] = address, proof
        proven = []
        for connection, (address, proof) in list(self._callers.items()):
            if proof.done() and not proof.exception():
                del self._callers[connection]
                with contextlib.suppress(OSError):
                    connection.sendall(_ACCEPTED)
                proven.append(connection)
            elif proof.done():
                self._drop(connection)
                if isinstance(proof.exception(), AuthenticationError) and not self._has_warned:
                    self._has_warned = True
                    log.warning(f"A caller from {address} has another key, and was turned away.")
        if len(self._callers) > _CALLERS:
            calls = Counter(address for address, _ in self._callers.values())
            self._drop(max(self._callers, key=lambda caller: calls[self._callers[caller][0]]))
        return proven

    def _drop(self, connection: socket.socket) -> None:
        with connection:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            self._callers.pop(connection)[1].exception()  # Waits for its thread to let go.

    def close(self) -> None:
        self.listener.close()
        for connection in list(self._callers):
            self._drop(connection)
        self._threads.shutdown()


def address_to_listen_at(place: Topology) -> str:
    """A machine may know its own name as loopback, which says nothing of how others reach it."""
    address = socket.gethostbyname(place.host)
    is_debians_placeholder = address == "127.0.1.1" != place.host
    slurm_has_other_machines = bool(place.step) and place.neighbours < place.nodes
    if is_debians_placeholder or (slurm_has_other_machines and address.startswith("127.")):
        return "0.0.0.0"
    return address


def _listen(place: Topology) -> socket.socket:
    host, port = place.host, place.port
    try:
        return socket.create_server((address_to_listen_at(place), port), backlog=socket.SOMAXCONN)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is taken. Choose another in --coordinator.") from error
        raise UserError(
            f"Node 0 cannot listen at {host}:{port} ({error}). On this machine, give --coordinator "
            "one of its own addresses."
        ) from error
