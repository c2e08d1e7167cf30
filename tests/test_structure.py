"""The public names, and the directions in which imports run."""

import ast
import inspect
import subprocess
import sys

import pytest

import gluon_mp

from support.commands import ROOT, without

# What each part may import, besides itself and the top-level modules that are not listed here.
ALLOWED = {
    "cli": {"cluster", "training"},
    "__main__": {"cli"},
    "doctor": {"bert", "gnmt", "cluster", "training"},
    "bert": {"training", "cluster", "data"},
    "gnmt": {"training", "cluster", "data"},
    "training": {"cluster", "data"},
    "cluster": set(),
    "data": set(),
}
ARGUMENTS = {
    "BucketSampler": "lengths batch_size max_tokens last_batch multiple_of shuffle seed",
    "LossRescaler": "trainer loss_scale",
    "StepResult": "loss count grad_norm applied",
    "TrainStep": "net optimizer loss_fn max_norm accumulate kvstore seed loss_scale",
    "clip_grad_global_norm": "params max_norm",
    "initialize": "net contexts init seed sample",
    "split_batch": "batch contexts accumulate",
}


def python(program, **settings):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, check=True, **settings)


def test_the_public_names_and_their_arguments():
    found = {name: inspect.signature(getattr(gluon_mp, name)) for name in gluon_mp.__all__}
    assert {name: " ".join(found[name].parameters) for name in found} == ARGUMENTS


def test_imports_run_one_way():
    for path in (ROOT / "gluon_mp").rglob("*.py"):
        part = path.relative_to(ROOT / "gluon_mp").parts[0].removesuffix(".py")
        names = [
            f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]
        imported = {name[1] for name in names if name[0] == "gluon_mp"} & ALLOWED.keys()
        assert imported <= {part, *ALLOWED.get(part, ())}, path


def test_the_import_loads_only_mxnet_and_numpy_and_uses_all_cores():
    program = (
        "import ctypes, sys, gluon_mp; print(gluon_mp._environment.usable_cores(), "
        "ctypes.CDLL('libgomp.so.1').omp_get_max_threads(), *sys.modules)"
    )
    cores, threads, *modules = python(program, env=without("OMP_NUM_THREADS")).stdout.split()
    assert threads == cores
    assert not {"gluonnlp", "safetensors", "tokenizers", "tqdm", "tyro"} & set(modules)


def test_idle_threads_soon_stop_spinning():
    environment = without("GOMP_SPINCOUNT", "OMP_WAIT_POLICY") | {"OMP_DISPLAY_ENV": "verbose"}
    assert "GOMP_SPINCOUNT = '1000'" in python("import gluon_mp", env=environment).stderr


@pytest.mark.skipif(gluon_mp._environment.usable_cores() < 2, reason="needs two cores")
def test_importing_mxnet_first_gets_the_cure():
    program = "import numpy; numpy.bool = bool; import mxnet, gluon_mp"
    assert "Import gluon_mp first" in python(program, env=without("OMP_NUM_THREADS")).stderr
