"""From a line to its translation: sentences, spans that must stay, and words cut with @@."""

import json
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_mp
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.tasks.translation.sentences import join, split
from gluon_mp.tasks.translation.spans import SPAN, LeftOut, Numbered, attempts
from gluon_mp.tasks.translation.text_form import TextForm

from support.commands import TAUGHT, finish, start
from support.corpora import pairs, write_pairs

SPANS = ["https://a.org/x_(y)?q=1.", "www.a.de", "a.b+c@d.org", "{name}", "{{ n }}", "${v}", "{}"]
SPANS = [span.rstrip(".") for span in SPANS] + ["%s", "%1$d", "%(n)s", "%.2f"]
SPANS += ["%count%", "__total__", "😀", "👩🏽‍💻", "🇩🇪", "1️⃣", "{\\an8}"]
SPANS += ["<b>", "</b>", "<br/>", '<a href="https://a.org/?a=1. B">']


@pytest.fixture
def model(run):
    return run.reference("transformer", TAUGHT)


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("de", "Ein Hund rennt. |Eine Frau singt. |Zwei Kinder spielen im Park."),
        ("deu", "Er kam am 3. Oktober, z. B. mit Dr. Berg. |Warum?"),
        ("de_DE", "1. Öffnen Sie https://a.org/b?C=D.E und datei.TXT. |Fertig! :-)"),
        ("src", 'See <a title="One. Two">this</a>. |Then go.'),
        ("en", "a dog runs . a cat sits ."),
        ("zh", "你好。|我很好！"),
        ("de", "Siehe https://a.org/x. |{name} schreibt an a@b.de. |Gut."),
        ("en", " "),
    ],
)
def test_where_a_line_is_split(language, line):
    expected = [each.strip() for each in line.split("|")] if "|" in line else [line]
    assert split(line.replace("|", ""), language) == expected


def test_each_sentence_gets_the_lines_tag_and_chinese_is_joined_without_a_space():
    assert split(">>fr<< It runs. It sits.", "en") == [">>fr<< It runs.", ">>fr<< It sits."]
    assert (join("你好。", "再见。"), join("A.", "B."), join("", "B.")) == (
        "你好。再见。",
        "A. B.",
        "B.",
    )


@given(st.lists(st.sampled_from([*'aB.?! \n"(。😀', "1. ", "Dr. ", *SPANS]), max_size=20))
def test_splitting_loses_nothing(parts):
    line = "".join(parts)
    assert "".join("".join(split(line, "en")).split()) == "".join(line.split())


@pytest.mark.parametrize(
    ("source", "target", "form"),
    [
        ("A dog runs.", "Ein Hund rennt.", TextForm(True, False)),
        ("A dog runs. It is red.", "Ein Hund rennt. Er ist rot.", TextForm(False, False)),
        ("a dog runs .", "ein hund rennt .", TextForm(False, False)),
        ("a dog run@@ s", "ein hu@@ nd rennt", TextForm(False, True)),
        ("▁A ▁do g ▁runs .", "▁Ein ▁Hu nd ▁rennt .", TextForm(sentencepiece=True)),
    ],
)
def test_the_training_text_decides_the_form(source, target, form):
    assert TextForm.of([(source, target)] * 3, "en") == replace(form, letterless=False)


def test_sentences_are_translated_one_by_one_and_their_scores_add_up(run, model, save):
    sentences = ["Red cat runs.", "The dog sleeps.", "Very good film."]
    loaded, line = gluon_mp.load(model), " ".join(sentences)
    alone = loaded.translate(sentences, nbest=2)
    (together,) = loaded.translate([line], nbest=2)
    assert together[0].text == " ".join(best.text for best, _ in alone)
    total = sum(best.score for best, _ in alone)
    least_loss = min(best.score - second.score for best, second in alone)
    assert [each.score for each in together] == pytest.approx([total, total - least_loss])

    def score(flags, text=line):
        out = run(f"translate --model {model} --input {save('in', text)} --scores {flags}").out
        return sum(float(row.split("\t")[0]) for row in out.splitlines())

    assert score("") == pytest.approx(total, abs=1e-3) != score("--split_sentences false")
    given_as = [save(name, f"Red.{gap}Cat.{gap}Dog.") for name, gap in (("a", " "), ("b", "\n"))]
    by_line = score(f"--references {given_as[1]}", "\n".join(sentences))
    assert score(f"--references {given_as[0]}") == pytest.approx(by_line, abs=1e-3)


def test_a_model_of_long_lines_gets_them_whole(run):
    long = [(f"Red {a}. Blue {a}.", f"{b}. {b}.") for a, b in pairs(20, 0)]
    write_pairs(Path("long"), long)
    run.train("transformer", "--train long --subwords 60")
    line = "translate --model run --input long.en --scores --max_length 3"
    assert run(line).out == run(f"{line} --split_sentences false").out
    assert run(line).out != run(f"{line} --split_sentences true").out


@pytest.mark.parametrize(
    "text", ["50% sure, 100%ig", "a < b and c > d", "{a b}", "x@@ y", "@me", "5%ig%"]
)
def test_ordinary_text_has_no_span(text):
    assert not SPAN.search(text)


@pytest.mark.parametrize(
    ("way", "sentence", "read", "written", "expected"),
    [
        (LeftOut, "<b>Ein Hund.</b>", "Ein Hund.", "A dog.", "<b>A dog.</b>"),
        (LeftOut, "Ein <b>Hund</b>, ja.", "Ein Hund, ja.", "A dog, yes.", "A <b>dog</b>, yes."),
        (LeftOut, "Siehe www.a.de.", "Siehe .", "See.", "See www.a.de."),
        (LeftOut, "eins<br>zwei", "eins zwei", "one two", "one <br>two"),
        (Numbered, "%s hat {n} 101", "102 hat 103 101", "103 of 101: 102", "{n} of 101: %s"),
        (Numbered, "<i>An %s</i>", "An 101", "To 101", "<i>To %s</i>"),
        (Numbered, "%count% Hunde 😀", "101 Hunde", "101 dogs", "%count% dogs 😀"),
        (Numbered, "An %s", "An 101", "To 1010", None),
    ],
)
def test_how_spans_are_put_back(way, sentence, read, written, expected):
    attempt = way(sentence)
    assert (attempt.text, attempt.restored(written)) == (read, expected)


@given(
    st.lists(st.sampled_from(["dog", "runs,", "ok.", *SPANS]), max_size=8),
    st.lists(st.sampled_from(["Hund", "101", "102", "ja.", "?", "%s"]), max_size=6),
)
def test_whatever_a_model_writes_every_span_comes_out(words, written):
    sentence = " ".join(words)
    found = (way.restored(" ".join(written) if way.text else "") for way in attempts(sentence))
    translation = next(text for text in found if text is not None)
    for span, count in Counter(word for word in words if word in SPANS).items():
        assert translation.count(span) >= count


def test_spans_come_through_and_a_guessed_place_is_reported(run, model, save):
    lines = ["red cat", "<b>red cat</b>", "https://a.org/b", "red {name} cat runs to a@b.org"]
    out, err = run(f"translate --model {model} --input {save('in', chr(10).join(lines))}")
    plain, bold, alone, inside = out.splitlines()
    assert plain and (bold, alone) == (f"<b>{plain}</b>", lines[2])
    assert SPAN.findall(inside) == ["{name}", "a@b.org"]
    assert "Line 4: The model lost a URL" in err


def test_a_cut_translation_is_reported(run, model, corpus):
    out, err = run(f"translate --model {model} --input {corpus}/valid.en --max_length 1 --nbest 3")
    assert "Lines 1, 2, 3, 4, 5, 6, 7: The translation is cut at the limit" in err


def test_pieces_are_joined_before_they_are_written_or_scored(run):
    write_pairs(Path("cut"), [(source, "A DOG SLE@@ EP@@ S HE@@ RE") for source, _ in pairs(4, 0)])
    flags = "--epochs 30 --lr 0.03 --valid_interval 30 --num_averages 1 --dropout 0"
    run.train("transformer", f"--train cut --valid cut {flags}")
    written, references = Path("run/best_valid_out.txt").read_text(), ["A DOG SLEEPS HERE"] * 4
    assert written.splitlines() == references
    assert Path("run/val_gt.txt").read_text().splitlines() == references
    assert json.loads(run("evaluate --model run --input cut").out)["bleu"] == pytest.approx(100)


def test_a_wide_beam_on_many_words_stays_within_the_int32_of_mxnets_topk(run, save, monkeypatch):
    words = save("words", "".join(f"w{number}\n" for number in range(54_773)))
    run.train("transformer", f"--tgt_vocab {words} --max_updates 0 --beam_size 1")
    rows, advance = [], Stepper.advance

    def counting(self, decoding, words, *others):
        rows.append(len(words))
        return advance(self, decoding, words, *others)

    monkeypatch.setattr(Stepper, "advance", counting)
    lines = save("in", "".join(f"red cat {number}\n" for number in range(128)))
    out = run(f"translate --model run --input {lines} --beam_size 12 --max_length 2").out
    assert len(out.splitlines()) == 128 and 2**30 < max(rows) * 54_776 * 28 < 2**31


def test_threads_change_no_score(model, threads):
    lines = [source for source, _ in pairs(200, 3)]
    threads(1)
    expected = gluon_mp.load(model).translate(lines, nbest=2)
    threads(2)
    assert gluon_mp.load(model).translate(lines, nbest=2) == expected


@pytest.mark.slow
def test_a_bad_byte_does_not_end_a_pipe(model):
    process = start(f"translate --model {model}", stdin=subprocess.PIPE, errors="surrogateescape")
    out, err = finish(process, status=2, text="red cat\nbl\udce5 dog\nthe film\n")
    first, last = gluon_mp.load(model).translate(["red cat", "the film"])
    assert out.splitlines() == [first, "", last] and "Warning: Line 2 is not utf-8" in err
