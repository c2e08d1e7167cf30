"""The data sets that `--dataset` names."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import gluonnlp
from mxnet.gluon.utils import download

from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import cache_root, downloading, mxnet_home
from gluon_mp.tasks.translation.parallel import ParallelText

MULTI30K_URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
)
MULTI30K_SHA1 = {
    "train.de.gz": "b75faedd06acf582c14bbc55c5e4fdc6ba59882e",
    "train.en.gz": "7bb270d3cb8e0231dc8a35612f710bd7acd7d15d",
    "val.de.gz": "a32005594509bd1732f77f5bf2896be331a7ada2",
    "val.en.gz": "5c29ab7ab08044622ac25c5003fe3ed5267d50d9",
    "test_2016_flickr.de.gz": "fbec225cd0169f93136cb8fa4959009333fa7b74",
    "test_2016_flickr.en.gz": "09d84fb0baefe355bde7d65905f15be0ce494cad",
}


class Dataset(NamedTuple):
    splits: list[ParallelText]  # Train, valid and test.
    vocabularies: list[bytes] | None = None


def fetch(name: str, languages: tuple[str, str]) -> Dataset:
    pair = ["en", "vi"] if name == "IWSLT2015" else ["de", "en"]
    if sorted(languages) != pair:
        raise UserError(
            f"--dataset {name} needs {' and '.join(pair)} as --src_lang and --tgt_lang."
        )
    return _multi30k(languages) if name == "Multi30k" else _through_gluonnlp(name, languages)


def _multi30k(languages: tuple[str, str]) -> Dataset:
    folder = cache_root() / "multi30k"
    cure = f"Put {', '.join(MULTI30K_SHA1)} from {MULTI30K_URL} into {folder}."
    with downloading("Multi30k", folder, cure):
        for name, sha1 in MULTI30K_SHA1.items():
            download(f"{MULTI30K_URL}/{name}", str(folder / name), sha1_hash=sha1, retries=1)
    splits = ("train", "val", "test_2016_flickr")
    return Dataset([ParallelText.find(folder / split, languages, "utf-8") for split in splits])


def _through_gluonnlp(name: str, languages: tuple[str, str]) -> Dataset:
    paths: list[tuple[Path, ...]] = []
    loader: Any = getattr(gluonnlp.data, name)

    class Fetcher(loader):
        """Downloads and checks. The loader itself would go on to read every line into memory."""

        def _get_data(self, segment: str) -> list[str]:
            paths.append(tuple(map(Path, super()._get_data(segment))))
            return [os.devnull, os.devnull]

    root = mxnet_home() / "datasets" / name.lower().removesuffix("bpe")
    iwslt = name == "IWSLT2015"
    segments = ["train", "val", "test"] if iwslt else ["train", "newstest2013", "newstest2014"]
    cure = (
        f"Unpack GluonNLP's archive of it into {root if iwslt else root / 'de_en'}, or give your "
        "own copy with --train, --valid and --test."
    )
    with downloading(name, root, cure):
        data = Fetcher(segments, *languages, root=str(root))
        vocabularies = [vocab.to_json().encode() for vocab in (data.src_vocab, data.tgt_vocab)]
    return Dataset([ParallelText(split, languages) for split in paths], vocabularies)
