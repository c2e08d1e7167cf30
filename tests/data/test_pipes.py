"""`predict` on a pipe that stays open answers each line before the next is sent."""

import itertools
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.data.output import write_output
from gluon_mp.tasks.tagging.reading import SentenceFile
from gluon_mp.tasks.tagging.sentences import Choice

QUESTION = json.dumps({"question": "cat", "context": "red dog"}) + "\n"


@pytest.mark.parametrize(
    ("task", "parts"),
    [
        ("bert", ["good, cat\n", 'a "dog\n']),
        ("bert", ["id,text\n1,good\n", "2,bad\n"]),
        ("bert", ['{"text": "good"}\n', '{"text": "%s"}\n' % ("bad " * 40_000)]),
        ("tagger", ["the red dog\n", "cat\n"]),
        ("tagger", ["the\ndog\n\n", "cat\n\n"]),
        ("tagger", ['{"text": "red dog"}\n'] * 2),
        ("squad", [QUESTION] * 2),
        ("embedder", ["the red dog\n", "cat\n"]),
    ],
    ids=range(8),
)
def test_each_answer_comes_before_the_next_line(run, monkeypatch, task, parts):
    model = run.reference(task)
    (source, to_source), (from_output, output) = os.pipe(), os.pipe()
    answered = threading.Semaphore(0)

    def send():
        with open(to_source, "w") as pipe:
            for part in parts:
                print(part, end="", file=pipe, flush=True)
                assert answered.acquire(timeout=60)

    def receive():
        with open(from_output) as pipe:
            return [answered.release() or json.loads(line) for line in pipe]

    with open(source) as stdin, ThreadPoolExecutor(2) as threads:
        monkeypatch.setattr(sys, "stdin", stdin)
        sent, received = threads.submit(send), threads.submit(receive)
        with open(output, "wb"):
            run(
                f"predict --model {model} --input - --output /dev/fd/{output} --output_format jsonl"
            )
    assert sent.result() is None and len(received.result()) == len(parts)


STREAMS = [
    "Hello\n\nAda\nleft\n\n",
    "Ada left Köln.\r\n\r\nShe ran\r\n",
    "-DOCSTART- O\n\nAda B-PER\nKöln O\n\nShe O\n",
    '[\n{"text": "Ada 😀"},\n{"text": "She ran"}]',
    '["Köln", {"entities": []}]\n["She", {"entities": []}]\n',
]


@settings(max_examples=25)
@given(st.sampled_from(STREAMS), st.sets(st.integers(1, 50), max_size=6))
def test_any_split_of_a_stream_gives_the_files_sentences(tmp_path_factory, content, cuts):
    def words(path):
        return [row.words for row in SentenceFile(path, "utf-8", Choice(), Choice(), tagged=False)]

    path, written = tmp_path_factory.getbasetemp() / "stream", content.encode()
    path.write_bytes(written)
    source, to_source = os.pipe()
    with ThreadPoolExecutor(1) as thread, open(source, "rb"):
        found = thread.submit(words, Path(f"/dev/fd/{source}"))
        with open(to_source, "wb", buffering=0) as pipe:
            for start, end in itertools.pairwise([0, *sorted(cuts), None]):
                pipe.write(written[start:end])
                time.sleep(0.002)
        assert found.result() == words(path)


def test_a_file_that_the_shell_appends_to_keeps_its_content(tmp_path):
    (path := tmp_path / "all").write_bytes(b"earlier\n")
    with path.open("ab") as file:
        write_output(Path(f"/dev/fd/{file.fileno()}"), [b"later\n"])
    assert path.read_bytes() == b"earlier\nlater\n"
