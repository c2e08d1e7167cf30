"""Lines a second of `translate`'s search and of CTranslate2, on one model, in float32, with beam 4.

    python benchmarks/translate.py RUN SOURCE REFERENCES

CTranslate2 runs with all threads on one batch, and with a batch for each thread, at the same
number of sentences in a batch. The programs take turns, and each one's median is given.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import ctranslate2
import sacrebleu
import sentencepiece

import gluon_mp
from gluon_mp.base.environment import usable_cores
from gluon_mp.cli import main
from gluon_mp.data.text import read_lines
from gluon_mp.tasks.translation.beam_search import SENTENCES_AT_ONCE

BEAMS = 4


def ctranslate2_on(folder, batches, threads):
    model = ctranslate2.Translator(
        folder, compute_type="float32", inter_threads=batches, intra_threads=threads
    )
    source, target = (
        sentencepiece.SentencePieceProcessor(f"{folder}/{side}.spm")
        for side in ("source", "target")
    )

    def translate(lines):
        tokens = source.encode(lines, out_type=str)
        found = model.translate_batch(tokens, beam_size=BEAMS, max_batch_size=SENTENCES_AT_ONCE)
        return [target.decode(each.hypotheses[0]) for each in found]

    return translate


def compare(programs, lines, references, turns):
    speeds, found = {name: [] for name in programs}, {}
    for translate in programs.values():
        translate(lines[:16])
    for _ in range(turns):
        for name, translate in programs.items():
            start = time.perf_counter()
            found[name] = translate(lines)
            speeds[name].append(len(lines) / (time.perf_counter() - start))
    for name, each in speeds.items():
        bleu = sacrebleu.corpus_bleu(found[name], [references]).score
        spread = f"{min(each):.0f} to {max(each):.0f}"
        print(f"{name}: {statistics.median(each):.0f} lines/s ({spread}), BLEU {bleu:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "references"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--turns", type=int, default=3)
    given, cores = parser.parse_args(), usable_cores()
    with tempfile.TemporaryDirectory() as folder:
        assert main(["export_translator", "--model", str(given.run), "--output", folder]) == 0
        ours = gluon_mp.load(given.run)
        programs = {
            "gluon_mp": lambda lines: ours.translate(lines, beam_size=BEAMS),
            "CTranslate2, one batch": ctranslate2_on(folder, 1, cores),
            "CTranslate2, a batch for each thread": ctranslate2_on(folder, cores, 1),
        }
        texts = (list(read_lines(path)) for path in (given.source, given.references))
        compare(programs, *texts, given.turns)
