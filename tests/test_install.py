"""The package as a user gets it: in a new environment, outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from support.commands import ROOT, events, without


def call(*command, **settings):
    environment = without("PYTHONPATH", "OMP_NUM_THREADS")
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.hub
def test_the_wheel_runs_both_default_jobs(tmp_path):
    hidden = shutil.ignore_patterns(".*", "build", "*.egg-info", "out*_dir", "runs")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=hidden)
    call(sys.executable, "-m", "build", source, "--outdir", tmp_path)  # By way of an sdist.
    shutil.rmtree(source)
    call(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env/bin"
    call(programs / "pip", "install", *tmp_path.glob("*.whl"))

    assert "Translation:" in call(programs / "gluon-mp", "train_gnmt", cwd=tmp_path)
    assert events(tmp_path / "out_dir", "test")[0]["bleu"] > 90
    call(programs / "gluon-mp", "finetune_bert", cwd=tmp_path)
    assert events(tmp_path / "output_dir", "valid")[-1]["accuracy"] > 0.7
    # As on Python 3.12, whose NumPy lacks the alias that MXNet's import needs.
    call(programs / "pip", "install", "--no-deps", "numpy==1.26.4")
    call(programs / "python", "-c", "import mxnet, gluon_mp", cwd=tmp_path)


def test_the_installer_says_why_another_python_will_not_do():
    program = (
        "import sys, setuptools, runpy; sys.version_info = (3, 13); runpy.run_path('setup.py')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 1 and "MXNet needs NumPy 1" in done.stderr
