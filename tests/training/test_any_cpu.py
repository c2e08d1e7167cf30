"""A short run of each command, and its model's answers, have the same bits on any CPU.

After a change that is meant to move them, run: python tests/programs/digests.py --write
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from programs import digests

from gluon_mp.tasks.all import TRAINING

from support.commands import PROGRAMS

EXPECTED = json.loads(digests.STORED.read_text())


def computed(*emulator, names=(), **variables):
    command = [*emulator, sys.executable, PROGRAMS / "digests.py", *names]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_training_command_has_digests():
    assert {line.split()[0] for line, _ in digests.RUNS.values()} == set(TRAINING)


def test_on_this_cpu_and_in_any_batch(tmp_path, monkeypatch, threads):
    monkeypatch.chdir(tmp_path)
    assert digests.digests(digests.RUNS) == EXPECTED
    for name in (name for name, (_, method) in digests.RUNS.items() if method):
        rows = digests.rows_for(name)
        threads(1)
        alone = digests.answers(name, [[row] for row in rows])
        threads(2)  # With several batches, those run in lanes.
        assert digests.answers(name, [rows * 15]) == alone * 15, name


@pytest.mark.slow
@pytest.mark.skipif("avx512f" not in Path("/proc/cpuinfo").read_text(), reason="It has no AVX-512")
def test_without_this_cpus_avx512():
    features = "AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL"
    others = {"NPY_DISABLE_CPU_FEATURES": features, "DNNL_MAX_CPU_ISA": "AVX2"}
    assert computed(GLUON_MP_ONLY_AVX2="1", OPENBLAS_CORETYPE="Haswell", **others) == EXPECTED


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is not installed")
@pytest.mark.parametrize(
    ("cpu", "names"), [("Haswell", EXPECTED), ("EPYC", ["gnmt", "pretrain", "classes", "embedder"])]
)
def test_on_an_emulated_cpu(cpu, names):
    """Emulation is ten times slower, so the second vendor gets a part."""
    assert computed("qemu-x86_64", "-cpu", cpu, names=names) == {n: EXPECTED[n] for n in names}
