"""`load` gives the commands' answers."""

import json
import logging

import mxnet as mx
import pytest
import sacrebleu

import gluon_mp

from support.commands import finish, start, without

TEXTS = ["", "  good film ", "bad " * 30 + "good " * 200, "blue dog"]

TOP_2 = ["label", "probability", "label_2", "probability_2"]


@pytest.fixture
def warned(monkeypatch):
    said = []
    monkeypatch.setattr(logging.getLogger("gluon_mp"), "log", lambda *line: said.append(line))
    return said


@pytest.mark.parametrize("max_len", [None, 8])
def test_blank_and_long_rows_and_top_k(run, save, warned, max_len):
    model = run.reference("bert")
    warned.clear()  # Of its training, if that was only now.
    save("in.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    flags = "--top_k 2 --output_format jsonl" + f" --max_len {max_len}" * bool(max_len)
    rows = list(
        map(json.loads, run(f"predict --model {model} --input in.jsonl {flags}").out.splitlines())
    )
    blank, *found = (loaded := gluon_mp.load(model)).predict(TEXTS, top_k=2, max_len=max_len)
    assert blank is None is rows[0]["label"]
    for top, row in zip(found, rows[1:], strict=True):
        assert [*top[0], *top[1]] == pytest.approx([row[name] for name in TOP_2], abs=1e-6)
    said = f"1 of 3 rows (33%) are truncated to {max_len or 128} tokens. See --max_len."
    assert warned == [(logging.WARNING, f"{name}: {said}") for name in ("in.jsonl", "The input")]
    assert loaded.predict(TEXTS, max_len=max_len)[1:] == [top[0] for top in found]
    assert (loaded.predict(TEXTS)[2] == found[1][0]) == (max_len is None)


@pytest.mark.parametrize(
    ("task", "row"),
    [("tagger", "red cat blue dog " * 5), ("squad", ("red", "a blue dog runs " * 9))],
)
def test_max_len_sets_the_windows_and_top_k_is_for_classes(run, task, row):
    loaded = gluon_mp.load(run.reference(task))
    assert loaded.predict([row], max_len=64) != loaded.predict([row])
    for options, said in [
        ({"top_k": 2}, "another kind of model"),
        ({"max_len": 9999}, "from 8 to"),
    ]:
        with pytest.raises(ValueError, match=said):
            loaded.predict([row], **options)


def test_beam_size_and_nbest(run, save):
    model, lines = run.reference("gnmt"), ["red cat", "", "the dog runs"]
    save("in.txt", "\n".join(lines) + "\n")
    loaded, command = gluon_mp.load(model), f"translate --model {model} --input in.txt"
    found = enumerate(loaded.translate(lines, beam_size=5, nbest=3), 1)
    written = [f"{at}\t{one.score:.4f}\t{one.text}" for at, best in found for one in best]
    assert (
        len(written) == 7 and written == run(f"{command} --beam_size 5 --nbest 3").out.splitlines()
    )
    assert loaded.translate(lines) == run(command).out.splitlines()
    with pytest.raises(ValueError, match="--nbest must be"):
        loaded.translate(lines, beam_size=2, nbest=3)


def test_every_file_of_references_counts(run, save):
    model, lines = run.reference("gnmt", "--lr 0"), ["red cat", "the dog runs"]
    own = gluon_mp.load(model).translate(lines)
    references = [[own[0], "x y"], ["z", own[1]]]
    for name, content in zip(("in", "a", "b"), (lines, *references)):
        save(name, "\n".join(content) + "\n")
    found = json.loads(
        run(f"evaluate --model {model} --input in --references a --references b").out
    )
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(own, references).score) == 100
    assert "nrefs:2" in found["bleu_signature"]


@pytest.mark.slow
def test_a_child_that_is_forked_during_a_call_can_predict(run):
    program = f"""
import gluon_mp, os, signal, threading
model, done = gluon_mp.load({str(run.reference("bert"))!r}), threading.Event()
expected = model.predict(["good film"])
def work():
    while not done.wait(0.001):
        model.predict(["bad film " * 9] * 200)
threading.Thread(target=work).start()
for _ in range(5):
    done.wait(0.1)
    if not os.fork():
        signal.alarm(30)
        os._exit(model.predict(["good film"]) != expected)
    print(os.wait()[1])
done.set()
"""
    process = start("", program=("-c", program), env=without("OMP_NUM_THREADS"))
    assert finish(process).out.split() == ["0"] * 5


def test_a_call_leaves_the_programs_own_errors_to_it(run):
    model = gluon_mp.load(run.reference("bert"))
    expected = model.predict(["good film"])
    failed = mx.nd.random.normal(0, -1, (2, 2))
    assert model.predict(["good film"]) == expected
    with pytest.raises(mx.MXNetError, match="scale"):
        failed.asnumpy()
