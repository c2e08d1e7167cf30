"""The compiled library: where it runs, what it touches, and doing without it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import pytest

from gluon_mp.base.errors import UserError
from gluon_mp.ops import choice
from gluon_mp.ops.kernels import PLAIN
from gluon_mp.ops.native import library

from support.commands import ROOT


def output(*command, **variables):
    environment = os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    ("content", "reason"), [(None, "were not compiled"), (b"damaged", "did not load")]
)
def test_without_the_library_auto_says_so_once(monkeypatch, tmp_path, content, reason):
    warnings = []
    monkeypatch.setattr(choice.log, "warning", warnings.append)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    monkeypatch.setattr(library, "LIBRARY", tmp_path / "kernels.so")
    if content:
        library.LIBRARY.write_bytes(content)
    assert [choice.choose_kernels("auto", mx.cpu()) for _ in range(2)] == [PLAIN, PLAIN]
    assert len(warnings) == 1 and reason in warnings[0]
    with pytest.raises(UserError, match=f"--kernels native cannot be used: .*{reason}"):
        choice.choose_kernels("native", mx.cpu())


def test_gpus_get_the_plain_form():
    assert choice.choose_kernels("auto", mx.gpu()) is PLAIN
    with pytest.raises(UserError, match="is for CPUs"):
        choice.choose_kernels("native", mx.gpu())


def test_the_package_builds_without_a_compiler(tmp_path):
    build = "setup.py", "build_ext", "--build-lib", tmp_path, "--build-temp", tmp_path
    assert "_kernels" in output(sys.executable, *build, CC="false", CXX="false")
    assert not list(tmp_path.rglob("*.so"))


def test_only_code_that_the_loader_picks_needs_a_newer_cpu():
    functions = output("objdump", "-d", "--no-show-raw-insn", library.LIBRARY).split("\n\n")

    def using(pattern):
        return [code.partition("\n")[0] for code in functions if re.search(pattern, code)]

    with_avx, with_avx512 = using(r"\tv\w+ +\S*%[xyz]mm"), using("%zmm")
    assert set(with_avx) > set(with_avx512) > set()
    # The tiles of products are picked by tile.cc, and have their CPU's name in their own.
    assert [name for name in with_avx if not re.search("with_avx|Avx", name)] == []
    assert [name for name in with_avx512 if not re.search("[aA]vx512", name)] == []
    # Only those tiles may fuse a product with a sum.
    assert {"Avx" in name for name in using(r"\tvfn?m(add|sub)")} == {True}


def test_no_value_comes_from_the_c_library():
    def symbols(*arguments):
        return {line.split()[-1].partition("@")[0] for line in output(*arguments).splitlines()}

    maths = symbols("nm", "-D", "--defined-only", output("g++", "-print-file-name=libm.so.6")[:-1])
    assert "expf" in maths
    assert symbols("nm", "-Du", library.LIBRARY) & maths <= {"frexpf"}  # That one is exact.


@pytest.mark.slow
def test_the_kernels_pass_their_tests_under_the_sanitizers(tmp_path):
    """They are built for the oldest CPUs, whose code no other test runs."""
    flags = "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    build = ROOT / "tests/programs/build_kernels.py"
    output(sys.executable, build, tmp_path, *flags, "-D__builtin_cpu_supports(feature)=0")
    (built,) = tmp_path.rglob("*.so")
    assert b"__asan_report_load4" in built.read_bytes()
    program = (
        "import pathlib, sys, pytest; from gluon_mp.ops.native import library; "
        "library.LIBRARY = pathlib.Path(sys.argv[1]); sys.exit(pytest.main(sys.argv[2:]))"
    )
    # The sanitizer must find C++'s exceptions as it starts, and Python does not load them.
    first = [output("g++", f"-print-file-name=lib{name}.so").strip() for name in ("asan", "stdc++")]
    variables = {
        "LD_PRELOAD": " ".join(first),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2",
    }
    output(sys.executable, "-c", program, built, "-xqs", "tests/ops/test_native.py", **variables)


@pytest.mark.parametrize(
    ("context", "dtype", "cure"),
    [(mx.cpu(), "float16", "--gpus"), (mx.cpu(), "tf32", "--gpus"), (mx.gpu(), "bfloat16", "tf32")],
)
def test_a_type_that_the_device_lacks_gets_the_cure(context, dtype, cure):
    with pytest.raises(UserError, match=cure):
        choice.choose_kernels("auto", context, dtype)


def test_bfloat16_needs_its_instructions_and_the_native_kernels(monkeypatch):
    library.load()
    assert library.has_bfloat16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())
    monkeypatch.setattr(library, "has_bfloat16", lambda: False)
    with pytest.raises(UserError, match="AVX512-BF16.*--dtype float32"):
        choice.choose_kernels("auto", mx.cpu(), "bfloat16")
    with pytest.raises(UserError, match="Drop --kernels plain"):
        choice.choose_kernels("plain", mx.cpu(), "bfloat16")
