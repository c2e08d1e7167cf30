from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="gluon-mp",
    version="0.1.0",
    description="Data-parallel NLP training on MXNet, with the same result on any devices",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    packages=find_packages(include=["gluon_mp", "gluon_mp.*"]),
    package_data={"gluon_mp": ["py.typed", "bert/demo.tsv"]},
    python_requires=">=3.10",
    install_requires=[
        "mxnet==1.9.1",
        # MXNet imports np.bool, which NumPy 1.24 removed. 1.23 does not build on Python 3.12,
        # where gluon_mp puts the alias back.
        "numpy==1.23.5; python_version < '3.12'",
        "numpy>=1.26,<2; python_version >= '3.12'",
        "setuptools; python_version >= '3.12'",  # for the distutils that MXNet's AMP imports
        "gluonnlp==0.10.0",
        "filelock>=3.12",
        "huggingface_hub>=0.25",
        "matplotlib>=3.7",
        "sacrebleu>=2.4,<3",
        "safetensors>=0.4",
        "scikit-learn>=1.3",
        "sentencepiece>=0.2",
        "tensorboardX>=2.6",
        "tokenizers>=0.20,<1",
        "tqdm>=4.66",
        "tyro>=1.0,<2",
    ],
    extras_require={
        "horovod": ["horovod==0.28.1"],
        "dev": ["build", "hypothesis", "mypy", "pytest", "pytest-xdist", "ruff"],
    },
    entry_points={"console_scripts": ["gluon-mp = gluon_mp.cli:main"]},
)
