"""`translate`, `evaluate` and `load`, with both models."""

import json
import queue
import select
import shutil
import subprocess
from pathlib import Path

import pytest
import sacrebleu

import gluon_mp
from gluon_mp.data.streaming import as_they_arrive

from support.commands import ROOT, checkpoints, events, finish, start
from support.corpora import pairs

both_models = pytest.mark.parametrize("task", ["gnmt", "transformer"])
TRAINED = "--epochs 3 --lr 0.02 --num_averages 1"


@pytest.fixture
def model(run, task):
    return run.reference(task, TRAINED)


@pytest.fixture
def translate(run, model, corpus):
    def rows(flags="", source=corpus / "valid.en"):
        out = run(f"translate --model {model} --input {source} {flags}").out
        return [line.split("\t") for line in out.splitlines()]

    return rows


@both_models
def test_nbest_scores_are_those_of_the_same_pairs_when_given(translate, save):
    sources, search = [source for source, _ in pairs(7, 1)], "--lp_alpha 0.4 --lp_k 2"
    found = translate(f"--nbest 3 {search} --max_length 40")
    assert [int(row[0]) for row in found] == sorted([*range(1, 8)] * 3)
    assert [row[1:] for row in found[::3]] == translate(
        f"--scores --beam_size 3 {search} --max_length 40"
    )
    for first in range(0, len(found), 3):
        scores = [float(row[1]) for row in found[first : first + 3]]
        assert scores == sorted(scores, reverse=True)
    ended = [row for row in found if len(row[2].split()) < 40 and "<" not in row[2]]
    again = save("again", "".join(f"{sources[int(row[0]) - 1]}\n" for row in ended))
    given = save("given", "".join(f"{row[2]}\n" for row in ended))
    scored = translate(f"--references {given} {search}", again)
    assert len(ended) > 7 and [row[1] for row in scored] == [row[2] for row in ended]
    assert [float(row[0]) for row in scored] == pytest.approx(
        [float(r[1]) for r in ended], abs=2e-4
    )


@both_models
def test_without_a_penalty_given_pairs_add_up_to_the_loss(translate, model, corpus):
    scored = translate(f"--references {corpus}/valid.vi --lp_alpha 0 --checkpoint last")
    tokens = sum(len(text.split()) + 1 for _, text in scored)
    loss = -sum(float(score) for score, _ in scored) / tokens
    assert loss == pytest.approx(events(model, "valid")[-1]["loss"], abs=1e-4)


@both_models
def test_the_length_limit_and_blank_lines(translate, save):
    source = save("in", "red cat\n\nthe very good dog\n")
    found = translate("--lp_alpha 10 --lp_k 0 --beam_size 20 --max_length 3 --nbest 2", source)
    assert [row[0] for row in found] == ["1", "1", "2", "3", "3"]
    assert found[2] == ["2", "0.0000", ""]
    assert 2 <= max(len(row[2].split()) for row in found) <= 3


@both_models
def test_load_translates_as_the_command_does(translate, model, corpus):
    with (corpus / "valid.en").open() as lines:
        found = gluon_mp.load(model).translate([*lines, " \n"])
    assert found == [*(text for (text,) in translate()), ""]
    with pytest.raises(TypeError, match="Line 1 is None"):
        gluon_mp.load(model).translate(["cat", None])


@both_models
def test_evaluate_gives_the_runs_scores_with_signatures(run, model, corpus, save):
    table = save("pairs.tsv", "".join(f"{b}\t{a}\n" for a, b in [("en", "vi"), *pairs(7, 1)]))
    inputs = [corpus / "valid", table, f"{corpus}/valid.en --references {corpus}/valid.vi"]
    first, *others = (json.loads(run(f"evaluate --model {model} --input {i}").out) for i in inputs)
    assert others == [first] * 2
    found, wanted = (
        (model / n).read_text().splitlines() for n in ("best_valid_out.txt", "val_gt.txt")
    )
    for name, metric in {"bleu": sacrebleu.BLEU(tokenize="none"), "chrf": sacrebleu.CHRF()}.items():
        assert first[name] == metric.corpus_score(found, [wanted]).score
        assert first[f"{name}_signature"] == str(metric.get_signature())


@both_models
def test_any_checkpoint_can_be_chosen(run, model, corpus):
    line, oldest = f"evaluate --input {corpus}/valid --model", checkpoints(model)[0]
    expected = events(model, "valid")[0]
    for chosen in (f"{model} --checkpoint 5", f"{model} --checkpoint {oldest}", oldest):
        assert json.loads(run(f"{line} {chosen}").out)["loss"] == pytest.approx(expected["loss"])
    out = run(f"translate --model {model} --input {corpus}/valid.en --checkpoint 5").out
    assert out == (model / "epoch0_valid_out.txt").read_text()


def test_a_stored_run_without_languages_can_be_evaluated(run):
    stored = ROOT / "tests/stored/gnmt-1"
    line = f"evaluate --model {stored}/run --input {stored}/valid"
    assert "--src_lang" in run(line, status=2).err
    assert "tok:13a" in json.loads(run(f"{line} --src_lang en --tgt_lang vi").out)["bleu_signature"]


@pytest.mark.parametrize("task", ["gnmt"])
@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("translate --nbest 3 --beam_size 2", "--nbest must be from 1 to --beam_size"),
        ("translate --nbest 0", "--nbest must be"),
        ("translate --beam_size 1000000", "--beam_size must be at most"),
        ("translate --lp_alpha 1000", "--lp_alpha must be at most"),
        ("translate --max_length 0", "--max_length must be at least"),
        ("translate --checkpoint 7", "updates 5, 10, 15."),
        ("translate --references short", "lines and short has 1"),
        ("translate --references short --output short", "is the input"),
        ("evaluate", "Give its translation as --references"),
    ],
)
def test_mistakes_are_named(run, model, corpus, save, flags, named):
    save("short", "CAT\n")
    assert named in run(f"{flags} --model {model} --input {corpus}/valid.en", status=2).err


@pytest.mark.parametrize("task", ["gnmt"])
def test_vocabularies_that_changed_places_are_refused(run, model, corpus):
    shutil.copytree(model, "copy")
    shutil.copy(model / "vocab.tgt.json", "copy/vocab.src.json")
    said = run(f"translate --model copy --input {corpus}/valid.en", status=2).err
    assert f"{Path('copy/vocab.src.json')} is damaged, or is not the vocabulary" in said


def test_streamed_items_are_handed_on_before_the_next_and_before_an_error():
    source = queue.Queue()

    def items():
        yield from iter(source.get, None)
        raise ValueError("unreadable")

    groups = as_they_arrive(items(), 2)
    source.put("a")
    assert next(groups) == ["a"]
    for item in [*"bcd", None]:
        source.put(item)
    found = []
    with pytest.raises(ValueError, match="unreadable"):
        found.extend(groups)
    assert sum(found, []) == [*"bcd"] and max(map(len, found)) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("task", ["transformer"])
def test_a_line_is_answered_while_the_input_is_open(model):
    process = start(f"translate --model {model}", stdin=subprocess.PIPE)
    try:
        for (line, _), expected in zip(pairs(7, 1), (model / "best_valid_out.txt").open()):
            print(line, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 200)[0]
            assert process.stdout.readline() == expected
    finally:
        assert finish(process) == ("", "")
