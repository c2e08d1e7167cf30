"""The public names, and the directions in which imports run."""

import ast
import importlib.metadata
import inspect
import re
import subprocess
import sys

import pytest

import gluon_mp

from support.commands import ROOT, without

# From the top. A part imports only from the floors below its own.
FLOORS = [
    {"__init__", "__main__"},
    {"worker"},
    {"cli"},
    {"commands"},
    {"loading"},
    {"tasks"},
    {"encoders"},
    {"training", "interop"},
    {"models", "data", "cluster"},
    {"core"},
    {"replicas", "optimizers"},
    {"ops"},
    {"comm"},
    {"config"},
    {"base"},
]
ARGUMENTS = {
    "BucketSampler": "lengths batch_size max_tokens last_batch multiple_of shuffle seed",
    "LossRescaler": "trainer loss_scale allow_unused kvstore",
    "StepResult": "loss count grad_norm applied",
    "TrainStep": "net optimizer loss_fn max_norm accumulate kvstore seed loss_scale "
    "batch_axis shards allow_unused forward check",
    "clip_grad_global_norm": "params max_norm",
    "initialize": "net contexts init seed sample force_reinit",
    "load": "run_or_model contexts",
    "split_batch": "batch contexts accumulate batch_axis",
    "train": "command on_event flags",
    "verify": "train reference",
}


def python(program, **settings):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, check=True, **settings)


def test_the_public_names_and_their_arguments():
    found = {name: inspect.signature(getattr(gluon_mp, name)) for name in gluon_mp.__all__}
    assert {name: " ".join(found[name].parameters) for name in found} == ARGUMENTS


def modules():
    for path in (ROOT / "gluon_mp").rglob("*.py"):
        place = path.relative_to(ROOT / "gluon_mp").with_suffix("").parts
        yield place, list(ast.walk(ast.parse(path.read_text("utf-8"))))


def own_imports(nodes):
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
            assert not getattr(node, "level", 0), "Imports are absolute."
            package, *name = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
            if package == "gluon_mp":
                yield tuple(name)


def test_imports_run_one_way():
    floor = {part: number for number, parts in enumerate(FLOORS) for part in parts}
    for place, nodes in modules():
        own = place[:2] if place[0] == "tasks" and len(place) > 2 else place[:1]
        for name in (name for name in own_imports(nodes) if name[:2] != ("tasks", "spec")):
            assert name[: len(own)] == own or floor[name[0]] > floor[place[0]], (place, name)


def test_no_module_uses_anothers_underscore_names():
    def private(name):
        return name.startswith("_") and not name.endswith("__")

    for place, nodes in modules():
        assert not [name for name in own_imports(nodes) if any(map(private, name))], place
        reached = {
            node.attr
            for node in nodes
            if isinstance(node, ast.Attribute)
            and private(node.attr)
            and ast.unparse(node.value) not in ("self", "cls", "super()")
        }
        assert reached <= {"_replace", "_asdict", "_fields", "_exit"} or "mxnet_private" in place, (
            place,
            reached,
        )


def test_the_import_loads_only_mxnet_and_numpy_and_uses_all_cores():
    program = (
        "import ctypes, sys, gluon_mp; print(gluon_mp.base.environment.usable_cores(), "
        "ctypes.CDLL('libgomp.so.1').omp_get_max_threads(), *sys.modules)"
    )
    cores, threads, *modules = python(program, env=without("OMP_NUM_THREADS")).stdout.split()
    assert threads == cores
    assert not {"gluonnlp", "safetensors", "tokenizers", "tqdm", "tyro"} & set(modules)


def test_idle_threads_soon_stop_spinning():
    environment = without("GOMP_SPINCOUNT", "OMP_WAIT_POLICY") | {"OMP_DISPLAY_ENV": "verbose"}
    assert "GOMP_SPINCOUNT = '10000'" in python("import gluon_mp", env=environment).stderr


@pytest.mark.skipif(gluon_mp.base.environment.usable_cores() < 2, reason="needs two cores")
def test_importing_mxnet_first_gets_the_cure():
    program = "import numpy; numpy.bool = bool; import mxnet, gluon_mp"
    assert "Import gluon_mp first" in python(program, env=without("OMP_NUM_THREADS")).stderr


def test_the_declared_dependencies_are_those_that_are_imported():
    def project(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    declared = {True: set(), False: set()}
    for line in importlib.metadata.requires("gluon-mp"):
        if 'extra == "dev"' not in line:
            declared["extra ==" in line].add(project(line))
    imported = {
        (node.module if isinstance(node, ast.ImportFrom) else alias.name).split(".")[0]
        for _, nodes in modules()
        for node in nodes
        for alias in (node.names if isinstance(node, ast.Import | ast.ImportFrom) else [])
    }
    owners = importlib.metadata.packages_distributions()
    used = {project(owners.get(name, [name])[0]) for name in imported - sys.stdlib_module_names}
    assert used - {"gluon-mp"} <= declared[True] | declared[False]
    # We load the first by its file. MXNet needs the second, and does not declare it.
    assert declared[False] - used == {"mpich", "setuptools"}
