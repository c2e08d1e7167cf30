"""The connections between node 0 and the other nodes.

They carry the start, heartbeats, the first error and the end. The engines have none of those.
"""

import contextlib
import json
import socket
import time
from typing import Any, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cluster.topology import Seats, Topology, arrange, crowding

Message = dict[str, Any]
_HEARTBEAT_SECONDS = 0.5
_FIRST_NOTICE_SECONDS, _NOTICE_SECONDS = 5, 60


class Roster(NamedTuple):
    workers: int
    first_rank: int
    own_address: str
    scheduler_address: str
    scheduler_port: int
    seats: Seats


class Link:
    """JSON lines to and from one other node."""

    def __init__(self, connection: socket.socket, node: int) -> None:
        self.connection, self.node = connection, node
        connection.setblocking(False)
        self._unread = b""
        self._heard = self._sent = time.monotonic()

    def send(self, **message: Any) -> None:
        self._sent = time.monotonic()
        with contextlib.suppress(OSError):  # `receive` reports a node that has gone.
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout: float) -> Message:
        """The next message, or an empty one. Raises if the node failed, went or is silent."""
        if time.monotonic() - self._sent > _HEARTBEAT_SECONDS:
            self.send()
        while b"\n" not in self._unread:
            try:
                data = self.connection.recv(2**16)
            except BlockingIOError:
                if time.monotonic() - self._heard > timeout:
                    raise RunStopped(
                        f"Node {self.node} has not answered for {timeout:g} s (--timeout)."
                    ) from None
                return {}
            except OSError:
                data = b""
            if not data:
                raise RunStopped(f"The connection to node {self.node} was lost.")
            self._unread += data
            self._heard = time.monotonic()
        line, self._unread = self._unread.split(b"\n", 1)
        message = json.loads(line)
        if "error" in message:
            raise RunStopped(message["error"], message["status"])
        return message or self.receive(timeout)


class _Wait:
    """Says now and then whom a node waits for, and ends the wait at the timeout."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._started = timeout, time.monotonic()
        self._notice: float = _FIRST_NOTICE_SECONDS

    def goes_on(self, whom: str) -> bool:
        waited = time.monotonic() - self._started
        if waited > self._notice:
            self._notice += _NOTICE_SECONDS
            log.info(f"Waiting for {whom}: {waited:.0f} s of {self._timeout:g} (--timeout).")
        return waited <= self._timeout


def meet(place: Topology, timeout: float, links: list[Link]) -> Roster:
    """Wait for all nodes. `links` is filled as they arrive, so that each can hear of a failure."""
    if place.node > 0:
        return _join(place, timeout, links)
    arrived = {0: place}
    if place.nodes > 1:
        _admit(place, timeout, links, arrived)
    places = [arrived[node] for node in range(place.nodes)]
    seats = arrange(places)
    if warning := crowding(places, seats):
        log.warning(warning)
    # The address at which the others reached us. Our own name may resolve to loopback here.
    address = links[0].connection.getsockname()[0] if links else "127.0.0.1"
    with socket.create_server((address, 0)) as probe:
        port = probe.getsockname()[1]
    workers = sum(other.processes for other in places)
    for link in links:
        link.send(
            workers=workers,
            first_rank=sum(other.processes for other in places[: link.node]),
            scheduler=[address, port],
            seats=seats[link.node],
        )
    return Roster(workers, 0, address, address, port, seats[0])


def _admit(
    place: Topology, timeout: float, links: list[Link], arrived: dict[int, Topology]
) -> None:
    interface = place.host if place.host.startswith(("127.", "localhost")) else ""
    try:
        server = socket.create_server((interface, place.port))
    except OSError as error:
        raise UserError(f"Port {place.port} is taken ({error}). Change --coordinator.") from error
    wait, callers = _Wait(timeout), []
    with server:
        server.settimeout(0.05)
        while missing := ", ".join(str(n) for n in range(place.nodes) if n not in arrived):
            if not wait.goes_on(f"node {missing} of {place.nodes} to call at port {place.port}"):
                raise RunStopped(f"Node {missing} did not arrive in {timeout:g} s (--timeout).")
            with contextlib.suppress(TimeoutError):
                callers.append(Link(server.accept()[0], node=-1))
            for link in links:
                link.receive(timeout)
            for link in list(callers):
                try:
                    hello = link.receive(timeout)
                    if not hello:
                        continue
                    other = Topology(**hello)._replace(cards=tuple(hello["cards"]))
                except (RunStopped, ValueError, KeyError, TypeError):
                    callers.remove(link)  # Not one of ours: a health check, say.
                    continue
                callers.remove(link)
                links.append(link)
                link.node = other.node
                if other.nodes != place.nodes:
                    raise UserError(
                        f"--nodes is {place.nodes} on node 0, {other.nodes} on {other.node}."
                    )
                if other.node in arrived:
                    raise UserError(f"Two machines have --node_rank {other.node}.")
                arrived[other.node] = other


def _join(place: Topology, timeout: float, links: list[Link]) -> Roster:
    wait = _Wait(timeout)
    while not links:
        try:
            links.append(Link(socket.create_connection((place.host, place.port), 2), node=0))
        except OSError as error:
            if not wait.goes_on(f"node 0 at {place.host}:{place.port}"):
                raise RunStopped(
                    f"Node 0 did not answer at {place.host}:{place.port} in {timeout:g} s "
                    f"(--timeout): {error}."
                ) from error
            time.sleep(0.2)
    links[0].send(**place._asdict())
    while not (start := links[0].receive(timeout)):
        wait.goes_on("the nodes that have not reached node 0")  # Node 0 ends this wait.
        time.sleep(0.05)
    own_address = links[0].connection.getsockname()[0]
    address, port = start["scheduler"]
    seats = Seats(*start["seats"])
    return Roster(start["workers"], start["first_rank"], own_address, address, port, seats)
