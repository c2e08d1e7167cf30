"""Contenders are processes that take turns, so that a drift in the machine's speed hits all alike.

This file imports only the standard library, as it also runs in the peers' environment.
"""

import json
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

SOCKET_VARIABLE = "BENCHMARK_SOCKET"


def serve(work):
    """In a contender: call `work(turn)` on request. It returns the amount done, once it is done."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[SOCKET_VARIABLE])
        with connection.makefile("rw") as stream:
            for line in stream:
                started = time.perf_counter()
                amount = float(work(int(line)))
                seconds = time.perf_counter() - started
                print(json.dumps([amount / seconds, megabytes("VmHWM")]), file=stream, flush=True)


def megabytes(name):
    """From /proc, because getrusage's peak includes that of the parent process."""
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Contender:
    def __init__(self, command, environment):
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
            address = str(Path(folder, "socket"))
            server.bind(address)
            server.listen()
            server.settimeout(1)
            environment = os.environ | environment | {SOCKET_VARIABLE: address}
            self._process = subprocess.Popen(list(map(str, command)), env=environment)
            while True:
                try:
                    self._stream = server.accept()[0].makefile("rw")
                    break
                except TimeoutError:
                    if self._process.poll() is not None:
                        raise RuntimeError(f"{command} failed.") from None
        self.speeds, self.peak = [], 0.0

    def take_turn(self, turn):
        print(turn, file=self._stream, flush=True)
        speed, self.peak = json.loads(self._stream.readline())
        self.speeds.append(speed)
        time.sleep(0.1)  # For its threads to stop spinning.

    def close(self):
        self._stream.close()
        self._process.wait()

    @property
    def speed(self):
        return statistics.median(self.speeds[1:])  # The first turn warms up.

    def ratios(self, other):
        return sorted(ours / theirs for ours, theirs in zip(self.speeds[1:], other.speeds[1:]))


def compete(commands, rounds):
    """`commands` has a command and extra environment variables for each name."""
    contenders = {name: Contender(*command) for name, command in commands.items()}
    for turn in range(rounds + 1):
        for contender in list(contenders.values())[:: -1 if turn % 2 else 1]:
            contender.take_turn(turn)
    for contender in contenders.values():
        contender.close()
    return contenders
