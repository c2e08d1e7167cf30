"""Runs gluon_mp and its peers in alternation, and prints medians and ratios. Run it alone."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from gluon_mp import BucketSampler
from gluon_mp.base.environment import usable_cores
from gluon_mp.data.corpus import Sequences
from gluon_mp.data.text import read_lines
from gluon_mp.encoders.tokenizer import Tokenizer, read_tokenizer
from gluon_mp.interop.hub import Pretrained
from gluon_mp.tasks.classification import glue
from gluon_mp.tasks.translation.vocabulary import Words, learn_words

from turns import compete
from workload import MINILM, UNITS

HERE = Path(__file__).parent
GROUPS = ("gnmt", "bert", "scaling", "clip", "sampler", "beam")


def save_workload(path, first, second, batch_size, words, labels=()):
    rows = np.arange(len(first))
    (first, first_lengths), (second, second_lengths) = (
        Sequences.of(s).padded(rows) for s in (first, second)
    )
    lengths = np.column_stack([first_lengths, second_lengths])
    batches = BucketSampler(lengths, batch_size, last_batch="discard").batches(0)
    labels = np.array(labels, np.int32)
    np.savez(
        path,
        first=first,
        second=second,
        lengths=lengths,
        batches=batches,
        words=words,
        labels=labels,
    )
    return lengths


def prepare_gnmt(path, folder):
    """Returns the FLOP per real token of the matrix products, forward and backward."""
    texts = [list(read_lines(folder / f"train.{language}")) for language in ("de", "en")]
    source, target = (Words(learn_words(lines, min_freq=2)) for lines in texts)
    sources = [[*ids, source.eos] for ids in source.encode(texts[0])]
    targets = [[target.bos, *ids, target.eos] for ids in target.encode(texts[1])]
    lengths = save_workload(path, sources, targets, 128, [source.size, target.size])
    tokens = (lengths - [0, 1]).sum(axis=0)
    return 6 * np.average([29 * UNITS**2, 24 * UNITS**2 + UNITS * target.size], weights=tokens)


def prepare_bert(path, folder):
    rows = glue.read_split(glue.find_task("MRPC"), folder / "train.tsv")
    encoded = Tokenizer(read_tokenizer(Pretrained(MINILM), "bert")[0], 128).encode(rows.texts)
    save_workload(path, encoded.ids, encoded.types, 32, [30522], list(map(int, rows.labels)))
    return 6 * 5 * 12 * 384**2  # Five layers: we compute the sixth for one token only.


def script(name, *arguments, python=sys.executable, threads=None):
    return [python, HERE / name, *arguments], {"OMP_NUM_THREADS": str(threads)} if threads else {}


def report(title, unit, commands, rounds):
    contenders = compete(commands, rounds)
    print(
        f"\n{title}\n\n| | {unit} | First row's ratio to it (range) | Peak MB |\n|---|---|---|---|"
    )
    first = next(iter(contenders.values()))
    for name, contender in contenders.items():
        ratios = first.ratios(contender)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})"
        speed = f"{contender.speed:,.{0 if contender.speed > 100 else 1}f}"
        print(
            f"| {name} | {speed} | {ratio * (contender is not first)} | {contender.peak:,.0f} |",
            flush=True,
        )


def against_peers(title, path, flop, flags):
    commands = {
        "gluon_mp": script("with_gluon_mp.py", path),
        "PyTorch": script("with_torch.py", path, python=flags.peers),
        "GluonNLP's parts": script("with_gluonnlp.py", path),
        "GluonNLP's parts, all cores": script("with_gluonnlp.py", path, threads=usable_cores()),
        "Matrix products alone": script("parts.py", "products", "ours", flop),
    }
    report(title, "Tokens/s", commands, flags.rounds)
    subprocess.run([sys.executable, HERE / "operators.py", path], check=True)


def scaling(path, rounds):
    def ours(*arguments, **threads):
        return script("with_gluon_mp.py", path, *arguments, **threads)

    two, one = ours("step", 2, 2, threads=1), ours(threads=1)
    report("GNMT, one thread per process", "Tokens/s", {"Two processes": two, "One": one}, rounds)
    report("GNMT, contexts", "Tokens/s", {"Four contexts": ours("step", 4), "One": ours()}, rounds)
    report("GNMT, loop", "Tokens/s", {"TrainStep": ours(), "Bare loop": ours("bare")}, rounds)


def train_briefly(folder, data):
    command = ["--train", data / "train", "--src_lang", "de", "--tgt_lang", "en", "--subwords", 0]
    command += ["--min_freq", 2, "--epochs", 1, "--save_dir", folder]
    subprocess.run([sys.executable, "-m", "gluon_mp", "train_gnmt", *map(str, command)], check=True)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multi30k", type=Path, required=True, help="tokenised, as train.de")
    parser.add_argument("--mrpc", type=Path, required=True, help="GLUE's MRPC folder")
    parser.add_argument("--peers", required=True, help="a Python with torch and transformers")
    parser.add_argument(
        "--gnmt_run", type=Path, help="a model for beam search; else one is trained"
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    flags = parser.parse_args()

    def part(name, title, unit, *arguments):
        sides = {"gluon_mp": "ours", "GluonNLP": "theirs"}
        commands = {key: script("parts.py", name, side, *arguments) for key, side in sides.items()}
        report(title, unit, commands, min(flags.rounds, 3) if name == "sampler" else flags.rounds)

    with tempfile.TemporaryDirectory() as folder:
        gnmt, bert = Path(folder, "gnmt.npz"), Path(folder, "bert.npz")
        gnmt_flop = prepare_gnmt(gnmt, flags.multi30k)
        if "gnmt" in flags.only:
            against_peers("GNMT on Multi30k, batch 128", gnmt, gnmt_flop, flags)
        if "bert" in flags.only:
            against_peers("MiniLM on MRPC, batch 32", bert, prepare_bert(bert, flags.mrpc), flags)
        if "scaling" in flags.only:
            scaling(gnmt, flags.rounds)
        if "clip" in flags.only:
            part("clip", "Clipping BERT-base's gradients", "Clips/s")
        if "sampler" in flags.only:
            part("sampler", "One epoch of 4.5M pairs, with the sampler's set-up", "Rows/s")
        if "beam" in flags.only:
            run = flags.gnmt_run or train_briefly(Path(folder, "run"), flags.multi30k)
            part(
                "beam",
                "Beam search, beam 4, batch 32",
                "Sentences/s",
                run,
                flags.multi30k / "val.de",
            )


if __name__ == "__main__":
    main()
