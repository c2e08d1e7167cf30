import importlib.util
import platform
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_py import build_py

if not (3, 10) <= sys.version_info[:2] <= (3, 12):
    sys.exit(
        "gluon_mp needs Python 3.10, 3.11 or 3.12. MXNet needs NumPy 1, which has no release for "
        "Python 3.13 or later, and gluon_mp uses syntax that came with Python 3.10."
    )


TABLES = ["openpyxl>=3.1", "pyarrow>=14,<21"]  # Newer pyarrow may need NumPy 2.


class BuildWithImportHook(build_py):
    def run(self):
        super().run()
        self.mkpath(self.build_lib)
        self.copy_file("gluon_mp/gluon_mp.pth", self.build_lib)  # To the top of site-packages.


def native_kernels():
    """If they cannot be compiled, the package is installed without them."""
    mxnet = importlib.util.find_spec("mxnet")
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or mxnet is None:
        return []
    folder, sources = Path(mxnet.origin).parent, Path("gluon_mp/ops/native/src")
    flags = ["-std=c++17", "-O3", "-g0", "-fopenmp", "-fvisibility=hidden", "-Wall", "-Wextra"]
    flags += ["-fno-math-errno", "-fno-trapping-math"]  # Loops vectorize, and no value changes.
    flags += ["-ffp-contract=off"]  # Or the compiler and the CPU would decide what is rounded.
    flags += [f"-isystem{folder / part}" for part in ("include", "src")]
    # MXNet's wheels have the old std::string. Its headers must not ask for other libraries.
    off = [
        "_GLIBCXX_USE_CXX11_ABI",
        *(f"MSHADOW_USE_{x}" for x in ("CUDA", "MKL", "CBLAS", "F16C")),
    ]
    library = Extension(
        "gluon_mp.ops.native._kernels",
        sources=sorted(map(str, sources.glob("*.cc"))),
        depends=sorted(map(str, sources.glob("*.h"))),
        define_macros=[(name, "0") for name in off],
        extra_compile_args=flags,
        # Horovod makes MXNet's symbols global, and its copy of lib_api.cc must not replace ours.
        extra_link_args=["-fopenmp", "-Wl,-Bsymbolic", f"-L{folder}", "-lmxnet"],
        py_limited_api=True,  # It does not use Python at all.
        optional=True,
    )
    return [library]


setup(
    name="gluon-mp",
    version="0.4.0",
    description="Data-parallel NLP training on MXNet, with the same result on any devices",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    packages=find_packages(include=["gluon_mp", "gluon_mp.*"]),
    package_data={"gluon_mp": ["py.typed", "gluon_mp.pth", "tasks/*/demo.*"]},
    ext_modules=native_kernels(),
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
    cmdclass={"build_py": BuildWithImportHook},
    python_requires=">=3.10,<3.13",
    install_requires=[
        "mxnet==1.9.1",
        # MXNet imports np.bool, which NumPy 1.24 removed. 1.23 does not build on Python 3.12,
        # where gluon_mp puts the alias back.
        "numpy==1.23.5; python_version < '3.12'",
        "numpy>=1.26,<2; python_version >= '3.12'",
        "setuptools; python_version >= '3.12'",  # for the distutils that MXNet's AMP imports
        "gluonnlp==0.10.0",
        "babel>=2.12",
        "filelock>=3.12",
        "huggingface_hub>=0.25",
        "lxml>=5",
        "matplotlib>=3.7",
        "mpi4py>=4.1",
        "mpich>=4.3,<6",  # The launcher speaks its start-up protocol and sets its variables.
        "protobuf>=4.21",  # To edit SentencePiece's models.
        "regex>=2023.3",
        "sacrebleu>=2.4,<3",
        "safetensors>=0.4",
        "sentencepiece>=0.2",
        "sentencex>=1.0,<2",
        "tensorboardX>=2.6",
        "tokenizers>=0.20,<1",
        "tomlkit>=0.12",
        "tqdm>=4.66",
    ],
    extras_require={
        "ctranslate2": ["ctranslate2>=4.4,<5"],
        "horovod": ["horovod==0.28.1"],
        "onnx": ["onnx>=1.14", "onnxruntime>=1.17"],
        "tables": TABLES,
        "dev": [
            *TABLES,
            "build",
            "clang-format~=23.1",
            "ctranslate2>=4.4,<5",
            "hypothesis",
            "mkdocs>=1.6,<2",
            "mkdocs-material>=9.5,<10",
            "mypy",
            "onnx>=1.14",
            "onnxruntime",
            "pandas",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn>=1.3",
        ],
    },
    entry_points={"console_scripts": ["gluon-mp = gluon_mp.cli:main"]},
)
