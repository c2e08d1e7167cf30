"""Contenders are processes that take turns, so that a drift in the machine's speed hits all alike.

This file imports only the standard library, as it also runs in the peers' environment.
"""

import contextlib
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
CLOCK_VARIABLE = "BENCHMARK_CLOCK"  # The name of a function of `time`.


def serve(work):
    """In a contender: call `work(turn)` on request. It returns the amount done, once it is done."""
    clock = getattr(time, os.environ.get(CLOCK_VARIABLE, "perf_counter"))
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[SOCKET_VARIABLE])
        with connection.makefile("rw") as stream:
            for line in stream:
                started = clock()
                amount = float(work(int(line)))
                seconds = clock() - started
                print(json.dumps([amount, seconds, megabytes("VmHWM")]), file=stream, flush=True)


def megabytes(name):
    """From /proc, because getrusage's peak includes that of the parent process."""
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Process:
    def __init__(self, command, environment):
        self._folder, self._server = tempfile.TemporaryDirectory(), socket.socket(socket.AF_UNIX)
        address = str(Path(self._folder.name, "socket"))
        self._server.bind(address)
        self._server.listen()
        self._server.settimeout(1)
        environment = os.environ | environment | {SOCKET_VARIABLE: address}
        self._process = subprocess.Popen(list(map(str, command)), env=environment)

    def wait_until_ready(self):
        with self._folder, self._server:
            while self._process.poll() is None:
                with contextlib.suppress(TimeoutError):
                    self._stream = self._server.accept()[0].makefile("rw")
                    return
        raise self._failure()

    def start_turn(self, turn):
        print(turn, file=self._stream, flush=True)

    def result(self):
        """The turn's amount and seconds, and the peak memory so far."""
        if not (line := self._stream.readline()):
            raise self._failure()
        return json.loads(line)

    def close(self):
        self._stream.close()
        self._process.wait()

    def _failure(self):
        return RuntimeError(f"This failed: {' '.join(self._process.args)}")


class Contender:
    """One process, or several copies that work at the same time and whose speeds add up."""

    def __init__(self, command, environment, copies=1):
        self.processes = [Process(command, environment) for _ in range(copies)]
        self.speeds, self.peak = [], 0.0

    def take_turn(self, turn):
        for process in self.processes:
            process.start_turn(turn)
        amounts, seconds, peaks = zip(*(process.result() for process in self.processes))
        self.speeds.append(sum(amount / own for amount, own in zip(amounts, seconds)))
        self.peak = max(peaks)
        time.sleep(0.1)  # For its threads to stop spinning.

    @property
    def speed(self):
        return statistics.median(self.speeds[1:])  # The first turn warms up.

    def ratios(self, other):
        return sorted(ours / theirs for ours, theirs in zip(self.speeds[1:], other.speeds[1:]))


def compete(commands, rounds):
    """`commands` has the arguments of a Contender for each name."""
    contenders = {name: Contender(*command) for name, command in commands.items()}
    processes = [process for contender in contenders.values() for process in contender.processes]
    for process in processes:
        process.wait_until_ready()
    for turn in range(rounds + 1):
        for contender in list(contenders.values())[:: -1 if turn % 2 else 1]:
            contender.take_turn(turn)
    for process in processes:
        process.close()
    return contenders


def report(title, unit, contenders):
    print(f"\n{title}\n\n| | {unit} | First row's ratio to it (range) | Peak MB |")
    print("|---|---|---|---|")
    first = next(iter(contenders.values()))
    for name, contender in contenders.items():
        ratios = first.ratios(contender)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})"
        speed = f"{contender.speed:,.{0 if contender.speed > 100 else 1}f}"
        cells = name, speed, "" if contender is first else ratio, f"{contender.peak:,.0f}"
        print(f"| {' | '.join(cells)} |", flush=True)
