"""Times trained models through each interface, on one row and on many, beside their exports."""

import argparse
import csv
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from gluon_mp.data.text import read_lines

import with_a_model
from turns import compete, report
from workload import SCORER

CONTENDERS = with_a_model.__file__
BEAM = "--beam_size", 4


class Comparisons:
    """Each public method prints some. A contender is the arguments of with_a_model.py."""

    def __init__(self, flags, folder):
        self._flags, self._folder = flags, folder
        self._exported = functools.cache(self._export)

    def translate(self):
        run = self._flags.transformer
        theirs = "ctranslate2", self._exported("export_translator", run)
        lines = _translated_alike(self._german(), run, theirs[1])
        ours = {"gluon_mp": ("translate", run)}
        together = {"CTranslate2": (*theirs, "float32", "together")}
        one = ours | {"Through a pipe": ("pipe", "translate", "--model", run, *BEAM)} | together
        one["CTranslate2, one thread"] = *theirs, "float32", "apart"
        self._one_by_one("Transformer, one line", lines, 40, one)
        many = ours | together
        many["CTranslate2, a batch for each thread"] = *theirs, "float32", "apart"
        many["The same in int8"] = *theirs, "int8", "apart"
        self._together("Transformer", lines, many)

    def gnmt(self):
        ours = {"gluon_mp": ("translate", self._flags.gnmt)}
        self._one_by_one("GNMT, one line", self._german(), 40, ours)
        self._together("GNMT", self._german(), ours)

    def predict(self):
        command = "predict", "--model", SCORER, "--input", "-", "--output_format", "jsonl"
        both = self._with_onnx(SCORER)
        int8 = self._exported("export_bert", SCORER, "--format", "onnx", "--quantize", "int8")
        more = {"The same in int8": ("onnxruntime", int8), "Through a pipe": ("pipe", *command)}
        self._one_by_one("MiniLM, one sentence", self._sentences(), 100, both | more)
        self._together("MiniLM, sentences", self._sentences(), both)

    def lengths(self):
        with open(self._flags.data / "banking77/test.csv", newline="") as file:
            short = [row["text"].strip() for row in csv.DictReader(file)][::3]
        long, both = [context for _, context in self._questions()][::5], self._with_onnx(SCORER)
        self._one_by_one("MiniLM, one short question", short, 100, both)
        self._one_by_one("MiniLM, one paragraph", long, 20, both)
        self._together("MiniLM, paragraphs", long[:100], both)

    def tags(self):
        both = self._with_onnx(self._flags.tagger)
        self._one_by_one("Tags, one sentence", self._sentences(), 60, both)
        self._together("Tags, sentences", self._sentences()[:400], both)

    def answers(self):
        both = self._with_onnx(self._flags.answerer)
        self._one_by_one("Answers, one question", self._questions()[::5], 20, both)
        self._together("Answers, questions", self._questions()[:100], both)

    def start(self):
        commands = {
            "translate": ("fresh", "translate", "--model", self._flags.transformer),
            "predict": ("fresh", "predict", "--model", self._flags.tagger, "--input", "-"),
        }
        self._one_by_one("A new command for one line", self._german(), 1, commands)

    def _german(self):
        return list(read_lines(self._flags.data / "multi30k/raw/test2016.de.gz"))

    def _sentences(self):
        lines = list(read_lines(self._flags.data / "glue/MRPC/test.tsv"))
        return [line.split("\t")[3] for line in lines[1:873]]

    def _questions(self):
        """Those whose paragraph fits one window."""
        path = self._flags.data / "xquad/xquad.en.json"
        paragraphs = [p for one in json.loads(path.read_bytes())["data"] for p in one["paragraphs"]]
        pairs = [(each["question"], p["context"]) for p in paragraphs for each in p["qas"]]
        return [pair for pair in pairs if len(pair[1]) < 1000]

    def _with_onnx(self, model):
        folder = self._exported("export_bert", model, "--format", "onnx")
        return {"gluon_mp": ("predict", model), "ONNX Runtime": ("onnxruntime", folder)}

    def _export(self, command, model, *flags):
        folder = tempfile.mkdtemp(dir=self._folder)
        line = [sys.executable, "-m", "gluon_mp", command, "--model", model, "--output", folder]
        subprocess.run([*line, *flags], check=True, stdout=sys.stderr)
        return folder

    def _one_by_one(self, title, rows, per_turn, contenders):
        starts = range(0, len(rows) - per_turn + 1, per_turn)
        self._compare(title, [rows[at : at + per_turn] for at in starts], 1, contenders)

    def _together(self, title, rows, contenders):
        self._compare(f"{title}, {len(rows):,} in a call", [rows], len(rows), contenders)

    def _compare(self, title, turns, at_once, contenders):
        (path := self._folder / "rows.json").write_text(json.dumps(turns))
        commands = {
            name: ([sys.executable, CONTENDERS, function, path, at_once, *arguments], {})
            for name, (function, *arguments) in contenders.items()
        }
        report(title, "Rows/s", compete(commands, self._flags.rounds))


def _translated_alike(lines, run, exported):
    """The two searches end by other rules, and a longer translation would be more work."""
    ours = with_a_model.translate(run)(lines)
    theirs = with_a_model.ctranslate2(exported, "float32", "apart")(lines)
    return [line for line, first, second in zip(lines, ours, theirs) if first == second]


def main():
    names = [name for name in vars(Comparisons) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="holds multi30k/raw, glue/MRPC, banking77, xquad")
    for name in ("transformer", "gnmt", "tagger", "answerer"):
        add(f"--{name}", help="a run folder")
    add("--only", nargs="+", choices=names, default=names)
    add("--rounds", type=int, default=5)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparisons = Comparisons(flags, Path(folder))
        for name in flags.only:
            getattr(comparisons, name)()


if __name__ == "__main__":
    main()
