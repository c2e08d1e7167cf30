"""`finetune_squad`, and what is done with its models."""

import json
from pathlib import Path

import pytest

import gluon_mp

from support import spans
from support.commands import ROOT, events, finish, start


@pytest.fixture
def learnt(run, teachable_bert):
    recipe = "--max_updates 80 --valid_interval 80 --log_interval 80 --lr 0.01 --dropout 0"
    return run.reference("squad", f"--bert_model {teachable_bert} {recipe}")


def true_answers(records):
    return {record["id"]: "".join(record["answers"]["text"]) for record in records}


def test_it_learns_to_find_an_answer_in_any_window_or_none(run, learnt, save):
    records = spans.questions(6, seed=7, longest=40)
    assert events(learnt, "valid")[-1]["exact_match"] == 1
    save("long.jsonl", spans.as_jsonl(records))
    line = f"predict --model {learnt} --input long.jsonl"
    assert json.loads(run(line).out) == true_answers(records)
    assert all(json.loads(run(f"{line} --null_score_diff_threshold 999").out).values())
    assert "Dog good" not in run(f"{line} --max_answer_length 1").out
    assert "at least 1" in run(f"{line} --max_answer_length 0", status=2).err


def test_an_answer_is_a_part_of_its_context_as_written(learnt):
    model = gluon_mp.load(learnt)
    context = "the\u200b  film\tDÓG \n good  runs"
    found, empty = model.predict([("a b", context), {"question": "a", "context": " "}])
    assert found.text == context[found.start : found.end] == "DÓG \n good"
    assert 0.5 < found.probability <= 1 and empty.text == ""
    with pytest.raises(TypeError, match=r"texts\[0\] must be a question and its context"):
        model.predict(["ab"])


def test_the_training_loss_is_that_of_the_host_without_padding(run, span_sets):
    run.train("squad", f"--valid {span_sets}/train.json --lr 0 --dropout 0 --batch_size 999")
    assert events("run", "train")[0]["loss"] == pytest.approx(events("run", "valid")[0]["loss"])


def test_evaluate_predict_and_an_export_agree_with_the_run(run, span_sets):
    folder = run.reference("squad")
    run(f"export_bert --model {folder} --output exported")
    for model in (folder, "exported"):
        flags = f"--model {model} --input {span_sets}/valid.json --cpu_contexts 2"
        scores = json.loads(run(f"evaluate {flags}").out)
        del scores["intervals"]
        assert scores == pytest.approx({k: events(folder, "valid")[-1][k] for k in scores})
        assert {"f1", "exact_match"} < scores.keys()
        assert run(f"predict {flags}").out == (folder / "predictions.json").read_text()


def test_misplaced_answers_are_counted_and_found(run, save):
    records = spans.questions(27, seed=0)
    for record in records[:2]:
        record["answers"]["answer_start"][0] += 2
    lost = records[0] | {"id": "lost", "answers": {"text": ["bird"], "answer_start": [0]}}
    save("moved.jsonl", spans.as_jsonl([*records, lost]))
    err = run.train("squad", "--train moved.jsonl").err
    assert "moved.jsonl not at their stated offset: 2." in err
    assert 'nor anywhere in the context: 1. The first is "bird", of question lost.' in err
    assert "1 of 28 questions (3.6%) are left out, as no window holds" in err
    assert "28 questions on 27 contexts, 19 with an answer and 9 with none" in err
    assert f"  Answer: {records[0]['answers']['text'][0]} (at " in err
    assert events("run") == events(run.reference("squad"))


def test_a_model_of_answerable_questions_always_answers(run, save, span_sets, tiny_bert):
    records = [record for record in spans.questions(18, seed=0) if record["answers"]["text"]]
    save("v1.jsonl", spans.as_jsonl(records))
    save("new.jsonl", '{"question": "a", "context": "我的猫, the cat"}\n')
    line = f"finetune_squad --train v1.jsonl --test new.jsonl --bert_model {tiny_bert} --reports"
    theirs = "--max_seq_length 20 --doc_stride 4 --max_query_length 3 --n_best_size 20"
    err = run(f"{line} {theirs} --test_batch_size 2 --epochs 1 --early_stop 1").err
    assert "1 of 12 contexts are held out" in err and "No effect" in err
    answer = json.loads(Path("output_dir/test_predictions.json").read_text())["0"]
    assert answer and answer in "我的猫, the cat" and not events("output_dir", "test")

    line = f"evaluate --model output_dir --input {span_sets}/valid.json"
    out, err = run(line)
    assert "3 questions with no answer" in err and json.loads(out)["no_answer_accuracy"] < 1
    out, err = run(f"{line} --null_score_diff_threshold -999")
    assert "predicts one class, no answer" in err and json.loads(out)["f1"] == 1 / 3


def test_only_predict_scores_a_trained_model_and_refuses_a_random_head(run, learnt):
    assert "random head" in run.train("squad", "--only_predict", status=2).err
    run.train("squad", f"--only_predict --bert_model {learnt}")
    assert json.loads(Path("run/predictions.json").read_text()) == true_answers(
        spans.questions(9, 1)
    )


def test_a_repeated_id_loses_no_answer_silently(run, save):
    save("twice.jsonl", spans.as_jsonl(spans.questions(2, seed=0) * 2))
    line = f"predict --model {run.reference('squad')} --input twice.jsonl --output out.json"
    assert "line 3: the id q0" in run(line, status=2).err and not Path("out.json").exists()


@pytest.mark.hub
def test_a_model_from_the_hub_needs_no_training(run, save):
    context = "It rained. " * 150 + "The bridge was built by Émile Zürcher in 1887."
    answers = [{"text": "Émile Zürcher", "answer_start": context.index("Émile")}]
    record = {"id": "a", "question": "Who built the bridge?", "context": context}
    save("a.jsonl", spans.as_jsonl([record | {"answers": answers}]))
    flags = "--model distilbert/distilbert-base-cased-distilled-squad --input a.jsonl"
    assert json.loads(run(f"predict {flags}").out) == {"a": "Émile Zürcher"}
    assert json.loads(run(f"evaluate {flags}").out)["exact_match"] == 1


@pytest.mark.hub
def test_the_demonstration(tmp_path):
    out, err = finish(start("", [ROOT / "scripts/finetune_squad.py"], cwd=tmp_path), seconds=900)
    assert "model-written, model-labelled" in err.splitlines()[0] and "Warning" not in err
    assert "(no answer)" in out and events(tmp_path / "output_dir", "valid")[-1]["f1"] > 0.8


def test_jsonl_has_the_questions_and_is_read_again(run, span_sets):
    model = run.reference("squad")
    for name in ("o.json", "o.jsonl"):
        run(f"predict --model {model} --input {span_sets}/valid.json --output {name}")
    written = map(json.loads, Path("o.jsonl").read_text().splitlines())
    assert {one["id"]: one["answer"] for one in written} == json.loads(Path("o.json").read_text())
    outcome = run(f"evaluate --model {model} --input o.jsonl")
    assert json.loads(outcome.out)["exact_match"] == 1 and "Warning" not in outcome.err
