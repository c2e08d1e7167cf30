"""`gluon-mp launch`, with a loop that a user might write."""

import shlex
import sys
from pathlib import Path

import pytest

from support.commands import PROGRAMS, finish, start
from support.jobs import assert_one_contexts_updates

LOOP = shlex.join([sys.executable, str(PROGRAMS / "own_loop.py")])


@pytest.mark.parametrize("workers", [2, pytest.param(1, marks=pytest.mark.slow)])
def test_a_users_loop_makes_one_contexts_updates_and_ends_cleanly(run, workers):
    assert run(f"launch --processes {workers} -- {LOOP} mpi --flag_of_its_own") == ("", "")
    everyones = [Path(f"rank{rank}of{workers}").read_text() for rank in range(workers)]
    assert_one_contexts_updates(f"[{','.join(everyones)}]", workers, contexts=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "status", "named"),
    [
        ("dist_sync raise", 1, ["Error: Rank 1: Traceback", "KeyError: 'planted'"]),
        ("mpi 3", 3, ["Rank 1 exited with status 3"]),
        ("mpi 0", 1, ["Rank 1 ended while rank 0 waited for it"]),
        ("dist_sync 0", 1, ["Rank 1 ended while rank 0 waited for it"]),
        ("mpi more", 1, ["Rank 0 ended while rank 1 waited for it"]),
    ],
)
def test_the_rank_that_failed_is_named_long_before_the_timeout(fate, status, named):
    job = start(f"launch --processes 2 --timeout 3600 -- {LOOP} {fate}")
    error = finish(job, status).err
    assert [error.count(part) for part in named] == [1] * len(named)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "named"),
    [
        ("mpi load", "of rank 1 differ"),
        ("mpi rate", "of rank 1 differ"),
        ("dist_sync two_stores", 'kvstore="mpi"'),
    ],
)
def test_what_would_drift_or_hang_is_refused(run, fate, named):
    assert named in run(f"launch --processes 2 -- {LOOP} {fate}", status=1).err


@pytest.mark.slow
def test_a_store_that_joins_no_other_process_is_refused(run):
    assert "a model of its own" in run(f"launch --processes 2 -- {LOOP} device lives", status=1).err


@pytest.mark.slow
def test_the_server_unpickles_nothing(run):
    assert "update_on_kvstore=False" in run(f"launch -- {LOOP} dist_sync optimizer", status=2).err
    assert not Path("unpickled").exists()


def test_a_program_gets_no_key_and_no_server_that_it_does_not_call(run):
    script = "sleep 0.3; echo $GLUON_MP_KEY $$ = $(cat /proc/$PPID/task/$PPID/children)"
    own, _, children = run(f"launch -- sh -c '{script}'").out.strip().partition(" = ")
    assert own.isdigit() and children.split()[-1] == own


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("--processes 2", "Name the program"),
        ("-- my_loop.py", "needs its interpreter"),
        ("--nodes 2 -- true", "--node_rank and --coordinator"),
    ],
)
def test_mistakes_are_named(run, line, named):
    assert named in run(f"launch {line}", status=2).err
