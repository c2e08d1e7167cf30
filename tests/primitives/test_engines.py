"""The primitives between processes, and on stand-in GPUs."""

import json
import shlex
import sys
import threading
import time
from pathlib import Path

import mxnet as mx
import pytest
from programs import habits

from gluon_mp import LossRescaler, TrainStep
from gluon_mp.cluster.pmi import mpich_library
from gluon_mp.comm import workers
from gluon_mp.comm.engines import connect
from gluon_mp.comm.kvstores import create_store

from support.commands import PROGRAMS, finish, start
from support.jobs import assert_one_contexts_updates
from support.models import assert_close, cpus, plain_loop, sgd, tagger, trainer_of, weights


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The terms' weights")
@pytest.mark.parametrize("store", ["mpi", "object"])
def test_habits_on_processes(run, store):
    program = shlex.join([sys.executable, str(PROGRAMS / "habits.py"), store])
    run(f"launch --processes 2 -- {program}")
    (found, refusal, drawn), other = (json.loads(Path(f"rank{r}").read_text()) for r in (0, 1))
    assert other[:2] == [found, refusal] and "Every process passes the whole batch" in refusal
    assert drawn["batches"] == other[2]["batches"]
    assert len({*drawn["forward"], *other[2]["forward"]}) == 5
    assert_close(found, habits.results("device"))
    net, loss_fn = habits.two_terms(mx.cpu())
    plain_loop(net, loss_fn, habits.BATCHES, sgd(), 0.5)
    assert_close({name: found[f"two_losses/{name}"] for name in weights(net)}, weights(net))


@pytest.mark.slow
def test_a_job_that_mpiexec_starts(tmp_path, mpiexec):
    job = start("updates", [PROGRAMS / "toy_job.py"], before=mpiexec, cwd=tmp_path)
    assert_one_contexts_updates(finish(job).out, workers=2, contexts=1)


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "processes"), [("mpi", 3), ("dist_sync", 5)])
def test_workers_add_their_shards_in_one_tree(tmp_path, engine, processes):
    line = f"in_order --kvstore {engine} --processes {processes} --cpu_contexts 6"
    assert (
        str([True] * processes) in finish(start(line, [PROGRAMS / "toy_job.py"], cwd=tmp_path)).out
    )


def test_a_pmix_launcher_without_its_mpi_gets_the_cure(monkeypatch):
    monkeypatch.setattr("os.environ", {"PMIX_RANK": "0"})
    connect.cache_clear()  # Another test may have made this process a job of one.
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ValueError, match="Load the launcher's own MPI"):
        create_store("mpi", cpus(1))


@pytest.mark.slow
def test_the_kernels_work_after_mxnets_symbols_are_made_global_as_horovod_does(run):
    program = (
        "import ctypes, sys; from gluon_mp.cli import main; import mxnet; "
        "ctypes.CDLL(mxnet.libinfo.find_lib_path()[0], ctypes.RTLD_GLOBAL); sys.exit(main())"
    )
    finish(start(run.line("gnmt", "--max_updates 1"), ["-c", program]))


@pytest.fixture
def mpiexec():
    """The wheel's, with two processes that meet in shared memory."""
    library = Path(mpich_library()).resolve()
    settings = ["MPIR_CVAR_CH4_NETMOD=ucx", "UCX_TLS=self,sysv", "MPIR_CVAR_CH4_CMA_ENABLE=0"]
    return ["env", *settings, library.parents[1] / "bin/mpiexec.gforker", "-n", "2"]


@pytest.mark.parametrize(("build", "exchanges"), [(tagger, 1), (habits.two_terms, 2)])
def test_an_update_makes_few_exchanges_beside_the_gradients(monkeypatch, build, exchanges):
    monkeypatch.setattr("gluon_mp.core.rescaler.separate_ranks", lambda _: None)  # It would last.

    class Twins(workers.Workers):
        size, made = 2, 0

        def _exchange(self, data):
            self.made += 1
            return [data, data]

    twins, (net, loss_fn) = Twins(), build(cpus(1))
    step = TrainStep(
        net, sgd(), loss_fn, max_norm=1, kvstore=create_store("device", cpus(1), twins)
    )
    step(*habits.BATCHES[0])
    twins.made = 0
    assert step(*habits.BATCHES[0]).applied and twins.made == exchanges


@pytest.mark.slow
def test_a_users_model_makes_few_calls_on_four_gpus(standin, tmp_path):
    job = start("", [PROGRAMS / "users_bert.py"], env=standin, cwd=tmp_path)
    calls = json.loads(finish(job).out)
    assert len(calls) == 5 and all(8 < count <= 200 for count in calls.values()), calls


def test_sparse_gradients_across_processes_get_the_cure():
    net, job = mx.gluon.nn.Embedding(3, 2, sparse_grad=True), workers.Workers()
    net.initialize()
    job.size = 2
    with pytest.raises(ValueError, match="Remove sparse_grad=True"):
        LossRescaler(trainer_of(net, sgd()), kvstore=create_store("device", cpus(1), job))


def test_a_long_wait_says_for_whom(monkeypatch):
    said, heard = [], threading.Event()
    monkeypatch.setattr(workers, "_LONG_WAIT", 0.01)
    monkeypatch.setattr(workers, "print", lambda m, **_: (said.append(m), heard.set()), False)
    monkeypatch.setenv(workers.TIMEOUT_VARIABLE, "600")
    second = workers.Workers()
    second.rank, second.size = 1, 3
    with second.waiting(), second.waiting():
        heard.wait(20)
        time.sleep(0.1)  # For a second line, which would be one too many.
    assert said == ["Rank 1 is waiting for one of ranks 0, 2, for up to 600 s (--timeout)."]
