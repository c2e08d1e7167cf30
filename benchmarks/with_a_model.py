"""Contenders that answer with a trained model: with_a_model.py FUNCTION ROWS AT_ONCE MODEL [..]

ROWS is a JSON file with the rows of each turn, and AT_ONCE how many of them a call gets. Each
contender starts from text, and imports only its own library. ONNX Runtime stops at the logits.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from turns import serve

BEAMS = 4
SENTENCES_AT_ONCE = 128  # As `translate` takes them.
TEXTS_AT_ONCE = 32
CORES = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))


def translate(run):
    import gluon_mp

    model = gluon_mp.load(run)
    return lambda lines: model.translate(lines, beam_size=BEAMS)


def predict(name):
    import gluon_mp

    return gluon_mp.load(name).predict


def pipe(*command):
    """A command that stays open, and writes a line for each line that it reads."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "gluon_mp", *command], text=True, **pipes)

    def answer(rows):
        lines = rows if command[0] == "translate" else [json.dumps({"text": row}) for row in rows]
        print(*lines, sep="\n", file=process.stdin, flush=True)
        return [process.stdout.readline()[0] for _ in rows]

    return answer


def fresh(*command):
    """A new process for each call, so that its start-up counts."""

    def answer(rows):
        line = [sys.executable, "-m", "gluon_mp", *command]
        done = subprocess.run(line, input="\n".join(rows), text=True, capture_output=True)
        done.check_returncode()
        return done.stdout.splitlines()[-len(rows) :]

    return answer


def ctranslate2(folder, compute_type, threads):
    """`threads` is "together", on one batch, or "apart", each on its own."""
    import ctranslate2
    from sentencepiece import SentencePieceProcessor

    batches, each = (1, CORES) if threads == "together" else (CORES, 1)
    model = ctranslate2.Translator(
        folder, compute_type=compute_type, inter_threads=batches, intra_threads=each
    )
    source, target = (SentencePieceProcessor(f"{folder}/{s}.spm") for s in ("source", "target"))

    def answer(lines):
        tokens = source.encode(lines, out_type=str)
        sizes = {"beam_size": BEAMS, "max_batch_size": SENTENCES_AT_ONCE}
        longest = 3 * (max(map(len, tokens)) + 1) + 10  # Our limit.
        found = model.translate_batch(tokens, max_decoding_length=longest, **sizes)
        return [target.decode(each.hypotheses[0]) for each in found]

    return answer


def onnxruntime(folder):
    """In batches of like lengths, as ours are."""
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()

    def answer(texts):
        rows = tokenizer.encode_batch([t if isinstance(t, str) else tuple(t) for t in texts])
        order, found = np.argsort([len(row) for row in rows]), [None] * len(rows)
        for start in range(0, len(rows), TEXTS_AT_ONCE):
            places = order[start : start + TEXTS_AT_ONCE]
            batch = [rows[place] for place in places]
            for row in batch:
                row.pad(len(batch[-1]))
            inputs = {
                "input_ids": [row.ids for row in batch],
                "attention_mask": [row.attention_mask for row in batch],
                "token_type_ids": [row.type_ids for row in batch],
            }
            for place, logits in zip(places, session.run(None, inputs)[0]):
                found[place] = logits
        return found

    return answer


def main(function, path, at_once, *arguments):
    answer, turns = globals()[function](*arguments), json.loads(Path(path).read_text())

    def work(turn):
        rows, size = turns[turn % len(turns)], int(at_once)
        return sum(len(answer(rows[at : at + size])) for at in range(0, len(rows), size))

    serve(work)


if __name__ == "__main__":
    main(*sys.argv[1:])
