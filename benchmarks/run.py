"""Runs gluon_mp and its peers in alternation, and prints medians and ratios. Run it alone."""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gluon_mp.base.environment import usable_cores
from gluon_mp.ops.native import library

import prepare
from turns import CLOCK_VARIABLE, compete, report

HERE = Path(__file__).parent
PAIRS_PER_TURN = 256


def script(name, *arguments, python=sys.executable, threads=None):
    return [python, HERE / name, *arguments], {"OMP_NUM_THREADS": str(threads)} if threads else {}


class Comparisons:
    """Each public method prints one."""

    def __init__(self, flags, folder):
        self._flags, self._folder = flags, folder
        self._workload = functools.cache(self._prepare)

    def gnmt(self):
        self._training("gnmt", "GNMT on Multi30k, batch 128", self._gluonnlp("gnmt"))

    def transformer(self):
        self._training("transformer", "Transformer on Multi30k, batch 96", {})

    def minilm(self):
        self._training("minilm", "MiniLM on MRPC, batch 32", self._gluonnlp("minilm"))

    def masked_lm(self):
        more = {"PyTorch, scoring masked places only": self._torch("masked_lm", "masked_only")}
        self._training("masked_lm", "BERT-Tiny on WikiText-2, 32 rows of 128", more)

    def bfloat16(self):
        if library.load() or not library.has_bfloat16():
            print("\nThis CPU has no bfloat16, so that comparison is left out.")
            return
        for name in ("gnmt", "transformer", "minilm"):
            commands = {
                "gluon_mp in bfloat16": self._ours(name, "--dtype", "bfloat16"),
                "gluon_mp in float32": self._ours(name),
                "PyTorch with autocast": self._torch(name, "bfloat16"),
            }
            self._report(f"{name} in bfloat16", "Tokens/s", commands)

    def shards(self):
        for name in ("gnmt", "transformer", "minilm"):
            commands = {"Four": self._ours(name), "One": self._ours(name, "--shards", 1)}
            self._report(f"Shards in an update of {name}", "Tokens/s", commands)

    def predict(self):
        texts, path = prepare.sentence_pairs(self._flags.data).texts, self._folder / "pairs.json"
        starts = range(0, len(texts) - PAIRS_PER_TURN, PAIRS_PER_TURN)
        path.write_text(json.dumps([texts[start : start + PAIRS_PER_TURN] for start in starts]))
        commands = {
            "gluon_mp": script("parts.py", "predict", path),
            "Transformers": script("with_torch.py", "predict", path, python=self._flags.peers),
        }
        self._report("predict with MiniLM on MRPC, batch 32", "Pairs/s", commands)

    def beam(self):
        run, source = self._flags.gnmt_run or self._train_gnmt(), self._multi30k("val.de")
        commands = {
            "gluon_mp": script("parts.py", "beam", run, source),
            "BeamSearchSampler": script("parts.py", "their_beam", run, source, "auto"),
            "The same, on plain kernels": script("parts.py", "their_beam", run, source, "plain"),
        }
        self._report("Beam search with GNMT, beam 4, batch 32", "Sentences/s", commands)

    def processes(self):
        alone = functools.partial(self._ours, "gnmt", threads=1)
        commands = {
            "Two processes of one job": alone("--processes", 2),
            "Two runs that share nothing": (*alone(), 2),
            "The same, with half the batch each": (*alone("--share", 0.5), 2),
            "Two processes, with dist_sync": alone("--processes", 2, "--kvstore", "dist_sync"),
        }
        self._report("GNMT, with one thread in each process", "Tokens/s", commands)

    def contexts(self):
        commands = {"Four": self._ours("gnmt", "--cpu_contexts", 4), "One": self._ours("gnmt")}
        self._report("GNMT on CPU contexts", "Tokens/s", commands, most_rounds=3)

    def clip(self):
        self._report("Clipping BERT-base's gradients", "Clips/s", _both_sides("clip"))

    def sampler(self):
        title = "One epoch of 4.5M pairs, with the sampler's set-up"
        self._report(title, "Rows/s", _both_sides("sampler"), most_rounds=1)

    def _prepare(self, name):
        path = self._folder / f"{name}.npz"
        return path, getattr(prepare, name)(path, self._flags.data)

    def _ours(self, name, *flags, threads=None):
        return script("with_gluon_mp.py", self._workload(name)[0], *flags, threads=threads)

    def _torch(self, name, *variant):
        path = self._workload(name)[0]
        return script("with_torch.py", "train", path, *variant, python=self._flags.peers)

    def _gluonnlp(self, name):
        threads = 1 if self._flags.cpu_time else usable_cores()
        command = script("with_gluonnlp.py", self._workload(name)[0], threads=threads)
        return {"GluonNLP's parts": command}

    def _training(self, name, title, more):
        path, flop = self._workload(name)
        commands = {"gluon_mp": self._ours(name), "PyTorch": self._torch(name)} | more
        commands["Matrix products alone"] = script("parts.py", "products", flop)
        if self._flags.plain:
            commands["--kernels plain"] = self._ours(name, "--kernels", "plain")
        self._report(title, "Tokens/s", commands)
        subprocess.run([sys.executable, HERE / "operators.py", path], check=True)

    def _multi30k(self, name):
        return self._flags.data / "multi30k/tok" / name

    def _train_gnmt(self):
        """Until its translations have a real length."""
        run = self._folder / "run"
        flags = ["--train", self._multi30k("train"), "--valid", self._multi30k("val")]
        flags += ["--src_lang", "de", "--tgt_lang", "en", "--subwords", 0, "--min_freq", 2]
        flags += ["--epochs", 1, "--save_dir", run]
        command = [sys.executable, "-m", "gluon_mp", "train_gnmt", *map(str, flags)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return run

    def _report(self, title, unit, commands, most_rounds=sys.maxsize):
        report(title, unit, compete(commands, min(self._flags.rounds, most_rounds)))


def _both_sides(part):
    sides = {"gluon_mp": "ours", "GluonNLP": "theirs"}
    return {name: script("parts.py", part, side) for name, side in sides.items()}


def main():
    names = [name for name in vars(Comparisons) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="holds multi30k/tok, glue/MRPC and wikitext2")
    add("--peers", required=True, help="a Python with benchmarks/peers.txt installed")
    add("--only", nargs="+", choices=names, default=names)
    add("--rounds", type=int, default=5)
    add("--gnmt_run", type=Path, help="a model for beam search; else one is trained")
    add("--plain", action="store_true", help="also train with --kernels plain")
    add("--cpu_time", action="store_true", help="for a busy machine: one thread, and its CPU time")
    flags = parser.parse_args()
    if flags.cpu_time:
        if "processes" in flags.only:
            parser.error("--cpu_time cannot time several processes. Leave those out, with --only.")
        os.environ |= {"OMP_NUM_THREADS": "1", CLOCK_VARIABLE: "process_time"}
    with tempfile.TemporaryDirectory() as folder:
        comparisons = Comparisons(flags, Path(folder))
        for name in flags.only:
            getattr(comparisons, name)()


if __name__ == "__main__":
    main()
