"""Who gets in at the coordinator's port. The nodes are threads here, on loopback."""

import contextlib
import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Listener

import pytest

from gluon_mp.base.errors import RunStopped, UserError
from gluon_mp.cluster.link import meet
from gluon_mp.cluster.rendezvous import (
    KEY_VARIABLE,
    RendezvousServer,
    address_to_listen_at,
    connect_to_rendezvous,
    job_key,
)
from gluon_mp.cluster.topology import Topology

from support.jobs import free_port, listeners

OURS = {"--lr": "0.1"}


class WaitingJob:
    def __init__(self, stack, nodes=2, host="127.0.0.1"):
        self.place, self.stack = Topology(1, nodes, host=host, port=free_port()), stack
        self.pool = stack.enter_context(ThreadPoolExecutor(nodes + 1))
        self.first = self.node(0)
        while not self.addresses() and not self.first.done():
            time.sleep(0.01)

    def addresses(self):
        return [address for address, port in listeners(os.getpid()) if port == self.place.port]

    def node(self, node, identity=OURS, **changes):
        links = []
        self.stack.callback(lambda: [link.connection.close() for link in links])
        return self.pool.submit(
            meet, self.place._replace(node=node, **changes), identity, 30, links
        )

    def call(self):
        return self.stack.enter_context(socket.create_connection(("127.0.0.1", self.place.port)))

    def assert_starts(self, last=1):
        assert not self.first.done()
        rosters = self.node(last, processes=3).result(), self.first.result()
        assert [roster.processes[last] for roster in rosters] == [3, 3]


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def test_noise_slow_senders_and_idle_callers_hold_up_nobody(stack):
    job, draw = WaitingJob(stack), random.Random(0)
    hello = b'{"processes": 1, "nodes": 2, "node": 1, "cards": []}\n'
    noise = [b"{}\n" * 5000, b"\xff" * 64, b"\x7f\xff\xff\xff", bytes(2**20), hello, b"\0\0\0\x10a"]
    for data in noise + [draw.randbytes(draw.randrange(300)) for _ in range(20)]:
        with contextlib.suppress(ConnectionError):
            job.call().sendall(data)
    threads = threading.active_count()
    idle = [job.call() for _ in range(400)]
    assert b"CHALLENGE" in idle[-1].recv(100)
    assert threading.active_count() - threads < 260
    job.assert_starts()


def test_another_key_is_turned_away_with_the_cure(stack):
    job = WaitingJob(stack)
    with pytest.raises(UserError, match=r"another key.* copy its ~/.gluon_mp/key"):
        connect_to_rendezvous("127.0.0.1", job.place.port, b"another")
    job.assert_starts()


def test_a_node_tells_nothing_to_a_coordinator_without_the_key(stack):
    listener = stack.enter_context(Listener(("127.0.0.1", 0)))
    call = stack.enter_context(ThreadPoolExecutor(1)).submit(
        connect_to_rendezvous, *listener.address, b"ours"
    )
    with listener.accept() as caller:
        caller.send_bytes(b"#CHALLENGE#" + bytes(20))
        caller.recv_bytes()
        caller.send_bytes(b"#WELCOME#")
        caller.recv_bytes()
        caller.send_bytes(bytes(16))
        assert isinstance(call.exception(), UserError)


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"identity": {"--lr": "0.5"}}, "--lr is 0.1 on node 0 and 0.5 on node 1"),
        ({"nodes": 3}, "--nodes is 2 on node 0 and 3"),
        ({"step": "7.0"}, "the Slurm step is not set on node 0 and 7.0"),
    ],
)
def test_another_job_with_the_same_key_is_turned_away(stack, other, named):
    job = WaitingJob(stack)
    with pytest.raises(RunStopped, match=named) as refusal:
        job.node(1, **other).result()
    assert refusal.value.status == 2
    job.assert_starts()


def test_a_second_machine_of_one_rank_is_turned_away(stack):
    job = WaitingJob(stack, nodes=3)
    twins = [job.node(1), job.node(1)]
    while not any(twin.done() for twin in twins):
        time.sleep(0.01)
    job.assert_starts(last=2)
    assert sum("two machines have --node_rank 1" in str(twin.exception()) for twin in twins) == 1


@pytest.mark.parametrize(("host", "address"), [("localhost", "127.0.0.1"), ("127.0.1.1",) * 2])
def test_the_coordinator_listens_only_where_its_name_says(stack, host, address):
    job = WaitingJob(stack, host=host)
    assert job.addresses() == [address]
    job.assert_starts()
    assert job.addresses() == []


@pytest.mark.parametrize(
    ("resolved", "slurm", "address"),
    [
        ("192.0.2.1", {"step": "7.0"}, "192.0.2.1"),
        ("127.0.0.1", {}, "127.0.0.1"),
        ("127.0.0.1", {"step": "7.0", "neighbours": 2}, "127.0.0.1"),
        ("127.0.0.1", {"step": "7.0"}, "0.0.0.0"),
        ("127.0.1.1", {}, "0.0.0.0"),
    ],
)
def test_a_name_that_is_loopback_only_here_locks_nobody_out(monkeypatch, resolved, slurm, address):
    monkeypatch.setattr(socket, "gethostbyname", {"node0": resolved}.get)
    assert address_to_listen_at(Topology(1, nodes=2, host="node0", **slurm)) == address


def test_a_port_that_is_taken_is_named(stack):
    taken = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    with pytest.raises(UserError, match="is taken"):
        RendezvousServer(Topology(1, port=taken.getsockname()[1]), b"key")


@pytest.fixture
def key_file(tmp_path, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / ".gluon_mp/key"


def test_machines_that_share_a_home_make_one_key(key_file, monkeypatch):
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(lambda _: job_key(), range(8)))
    assert len(key) == 64 and key_file.stat().st_mode & 0o777 == 0o600
    assert os.listdir(key_file.parent) == ["key"]
    monkeypatch.setenv(KEY_VARIABLE, key_file.read_text())
    key_file.unlink()
    assert job_key() == key and not key_file.exists()


@pytest.mark.parametrize(("text", "mode", "cure"), [("k", 0o644, "chmod 600"), ("", 0o600, "Copy")])
def test_a_key_that_is_no_secret_is_refused(key_file, text, mode, cure):
    job_key()
    key_file.write_text(text)
    key_file.chmod(mode)
    with pytest.raises(UserError, match=cure):
        job_key()


def test_one_machine_needs_no_key(key_file):
    assert meet(Topology(2), {}, 1, []).own_address == "127.0.0.1"
    assert not key_file.parent.exists()
