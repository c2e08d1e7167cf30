"""The connections between node 0 and the other nodes.

They carry the start, heartbeats, the first error and the end. The engines have none of those.
"""

import contextlib
import json
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped
from gluon_mp.cluster.rendezvous import RendezvousServer, connect_to_rendezvous, job_key
from gluon_mp.cluster.topology import Seats, Topology, arrange, crowding

Message = dict[str, Any]
_HEARTBEAT_SECONDS = 0.5
_FIRST_NOTICE_SECONDS, _NOTICE_SECONDS = 5, 60


class Roster(NamedTuple):
    processes: list[int]  # Of each node.
    own_address: str
    scheduler_address: str
    scheduler_port: int
    seats: Seats


class Link:
    """JSON lines to and from one other node."""

    def __init__(self, connection: socket.socket, node: int, timeout: float) -> None:
        self.connection, self.node, self._timeout = connection, node, timeout
        connection.settimeout(min(timeout, 60))
        self._unread = b""
        self._heard = self._sent = time.monotonic()

    def send(self, **message: Any) -> None:
        self._sent = time.monotonic()
        with contextlib.suppress(OSError):  # `receive` reports a node that has gone.
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Message:
        """The next message, or an empty one. Raises if the node failed, went or is silent."""
        if time.monotonic() - self._sent > _HEARTBEAT_SECONDS:
            self.send()
        while line := self._line():
            if "error" in (message := json.loads(line)):
                raise RunStopped(message["error"], message["status"])
            if message:
                return message
        if time.monotonic() - self._heard > self._timeout:
            raise RunStopped(
                f"Node {self.node} has not answered for {self._timeout:g} s (--timeout)."
            )
        return {}

    def _line(self) -> bytes:
        while b"\n" not in self._unread:
            if not wait([self.connection], 0):
                return b""
            data = b""
            with contextlib.suppress(OSError):
                data = self.connection.recv(2**16)
            if not data:
                raise RunStopped(f"The connection to node {self.node} was lost.")
            self._unread += data
            self._heard = time.monotonic()
        line, self._unread = self._unread.split(b"\n", 1)
        return line


class Agreement:
    """Barriers between the nodes. Each brings values to a topic, and then gets those of all."""

    def __init__(self, links: list[Link], leads: bool) -> None:
        self._links, self._leads = links, leads
        self._offers: dict[str, list[Message]] = defaultdict(list)

    def offer(self, topic: str, values: Message | None = None) -> None:
        if self._leads:
            self._offers[topic].append(values or {})
        else:
            self._links[0].send(topic=topic, values=values or {})

    def reached(self) -> Iterator[tuple[str, Message]]:
        """The topics to which all nodes have come by now."""
        for link in self._links:
            while message := link.receive():
                if self._leads:
                    self.offer(**message)
                else:
                    yield message["topic"], message["values"]
        for topic in [name for name, made in self._offers.items() if len(made) > len(self._links)]:
            values = {key: offer[key] for offer in self._offers.pop(topic) for key in offer}
            for link in self._links:
                link.send(topic=topic, values=values)
            yield topic, values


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


def meet(place: Topology, identity: Mapping[str, str], timeout: float, links: list[Link]) -> Roster:
    """Wait for all nodes. `links` is filled as they arrive, so that each can hear of a failure.

    A node whose `identity` is not node 0's belongs to another job.
    """
    identity = {"--nodes": str(place.nodes), "the Slurm step": place.step, **identity}
    if place.node > 0:
        return _join(place, identity, timeout, links)
    places = _admit(place, identity, timeout, links) if place.nodes > 1 else [place]
    seats = arrange(places)
    if warning := crowding(places, seats):
        log.warning(warning)
    reached_at = [link.connection.getsockname()[0] for link in links]
    address = min(reached_at, key=_is_loopback, default="127.0.0.1")
    with socket.create_server((address, 0)) as probe:
        port = probe.getsockname()[1]
    processes = [other.processes for other in places]
    for link in links:
        link.send(processes=processes, scheduler=[address, port], seats=seats[link.node])
    return Roster(processes, address, address, port, seats[0])


def _is_loopback(address: str) -> bool:
    return address.startswith("127.")


def _admit(
    place: Topology, identity: Mapping[str, str], timeout: float, links: list[Link]
) -> list[Topology]:
    arrived, waiting = {0: place}, _Wait(timeout)
    callers: list[Link] = []
    with contextlib.closing(RendezvousServer(place, job_key())) as server:
        where = "{}:{}".format(*server.listener.getsockname())
        while missing := ", ".join(str(n) for n in range(place.nodes) if n not in arrived):
            if not waiting.goes_on(f"node {missing} of {place.nodes} to call at {where}"):
                raise RunStopped(
                    f"Node {missing} did not arrive at {where} in {timeout:g} s (--timeout)."
                )
            wait([server.listener], 0.05)
            for link in links:
                link.receive()
            callers += [Link(connection, -1, timeout) for connection in server.authenticated()]
            for link in list(callers):
                try:
                    if not (hello := link.receive()):
                        continue
                    other = Topology(*hello["place"])
                    if not (reason := _objection(identity, hello["identity"], other.node, arrived)):
                        link.node = other.node
                        arrived[other.node] = other._replace(gpus=tuple(other.gpus))
                        links.append(link)
                    else:
                        log.warning(f"A caller was turned away: {reason}.")
                        link.send(status=2, error=_TURNED_AWAY.format(where, reason))
                except RunStopped:
                    pass  # It left before it said who it is.
                callers.remove(link)
                if link not in links:
                    link.connection.close()
    return [arrived[node] for node in range(place.nodes)]


_TURNED_AWAY = (
    "Node 0 at {} turned this node away: {}. Run the same command on each machine, or give "
    "another job another port in --coordinator."
)


def _objection(
    ours: Mapping[str, str], theirs: Mapping[str, str], node: int, arrived: Mapping[int, Topology]
) -> str | None:
    for name in {**ours, **theirs}:
        if ours.get(name) != theirs.get(name):
            first, second = (side.get(name) or "not set" for side in (ours, theirs))
            return f"{name} is {first} on node 0 and {second} on node {node}"
    return f"two machines have --node_rank {node}" if node in arrived else None


def _join(
    place: Topology, identity: Mapping[str, str], timeout: float, links: list[Link]
) -> Roster:
    waiting, key = _Wait(timeout), job_key()
    while not links:
        try:
            links.append(Link(connect_to_rendezvous(place.host, place.port, key), 0, timeout))
        except OSError as error:
            if not waiting.goes_on(f"node 0 at {place.host}:{place.port}"):
                raise RunStopped(
                    f"Node 0 did not answer at {place.host}:{place.port} in {timeout:g} s "
                    f"(--timeout): {error}."
                ) from error
            time.sleep(0.2)
    links[0].send(place=place, identity=identity)
    while not (start := links[0].receive()):
        waiting.goes_on("the nodes that have not reached node 0")  # Node 0 ends this wait.
        time.sleep(0.05)
    address, port = start["scheduler"]
    own_address = links[0].connection.getsockname()[0]
    if _is_loopback(own_address):  # On node 0's machine, where the others must reach it too.
        own_address = address
    return Roster(start["processes"], own_address, address, port, Seats(*start["seats"]))
