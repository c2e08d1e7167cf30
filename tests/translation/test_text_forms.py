"""Text that is not plain sentences: subtitles, numbers, cut words, rare marks and language tags."""

import io
import json
import random
import shutil
from pathlib import Path

import pytest
import sentencepiece

import gluon_mp
from gluon_mp.tasks.translation.extension import extended
from gluon_mp.tasks.translation.languages import target_tags
from gluon_mp.tasks.translation.stored import open_model
from gluon_mp.tasks.translation.subtitles import translate_subtitles
from gluon_mp.tasks.translation.text_form import TextForm
from gluon_mp.tasks.translation.vocabulary import Subwords, learn_subwords

from support.commands import TAUGHT, assert_same_run
from support.corpora import pairs, write_pairs

SOURCES = [source for source, _ in pairs(60, 0)]
TIMES = "00:00:01,000 --> 00:00:03,000"
BY_HEART = "--epochs 30 --lr 0.03 --valid_interval 30 --num_averages 1 --dropout 0"


def others_vocabulary(lines, **settings):
    """As OPUS-MT's, with no bytes."""
    settings |= {"vocab_size": 50, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=(model := io.BytesIO()), **settings
    )
    return model.getvalue()


def test_a_subtitle_file_comes_back_as_one(run, save):
    model = run.reference("transformer", TAUGHT)
    said, emoji = gluon_mp.load(model).translate(["red cat runs very good", "the dog 😀"])
    path = save(
        "a.SRT", f"\ufeff42\r\n{TIMES}\r\nred cat runs\r\nvery good\r\n\r\n43\r\n{TIMES}\r\n♪"
    )
    first, second = run(f"translate --model {model} --input {path}").out.split("\n\n")
    number, times, *lines = first.splitlines()
    assert (number, times, " ".join(lines), second) == ("42", TIMES, said, f"43\n{TIMES}\n♪\n")
    assert emoji.endswith(" 😀") and len(emoji) > 2


def test_only_what_is_said_in_webvtt_is_translated():
    before = ["WEBVTT", "", "NOTE by hand", "", "intro", "00:01.000 --> 00:02.000 align:start"]
    said = ["<v Ann>one two three", 'a <c class="x">b</c>', "- yes", "- lost"]
    seen = []

    def translate(texts):
        seen.extend(filter(None, texts))
        return [text.upper().replace("LOST", "") for text in texts]

    written = ["<v Ann>ONE TWO THREE A", '<C CLASS="X">B</C>', "- YES", "- lost"]
    assert translate_subtitles(before + said, translate) == before + written
    assert seen == ['one two three a <c class="x">b</c>', "yes", "lost"]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_line_with_no_letters_is_copied_unless_the_model_learnt_such(run, is_recorded):
    write_pairs(Path("digits"), [(str(number), "A NUMBER") for number in range(4)])
    run.train("transformer", f"--train digits --valid digits {BY_HEART} --save_dir numbers")
    shutil.copytree(run.reference("transformer", TAUGHT), "words")
    for path in [] if is_recorded else Path().glob("*/run.json"):
        record = json.loads(path.read_text())
        record["model"]["form"]["letterless"] = None
        path.write_text(json.dumps(record))
    lines = ["42", TIMES, "<b>3.5 %</b>", "* * *"]
    assert gluon_mp.load("words").translate(lines) == lines
    assert gluon_mp.load("numbers").translate(["2"]) == ["A NUMBER"]


@pytest.mark.parametrize("subwords", [0, 60])
def test_text_that_sentencepiece_has_cut_comes_out_in_whole_words(run, subwords):
    write_pairs(Path("cut"), [(f"▁Z wei ▁{n}", "▁T wo ▁young ▁m en ▁run .") for n in "abcd"])
    run.train("transformer", f"--train cut --valid cut --subwords {subwords} {BY_HEART}")
    for name in ("best_valid_out.txt", "val_gt.txt"):
        assert Path("run", name).read_text() == "Two young men run.\n" * 4
    assert json.loads(run("evaluate --model run --input cut").out)["bleu"] == pytest.approx(100)
    if subwords:
        raw, cut = gluon_mp.load("run").translate(["Zwei a", "▁Z wei ▁a"], nbest=1)
        assert raw == cut


def test_a_default_vocabulary_fits_a_small_corpus_and_a_given_size_is_kept(run):
    numbers = [str(n) for n in random.Random(0).sample(range(10**6, 10**7), 900)]
    write_pairs(Path("digits"), [(number, " ".join(number)) for number in numbers])
    write_pairs(Path("few"), [("1", "1")])
    line = "train_gnmt --train digits --valid few --num_hidden 4 --max_updates 0 --reports"

    def mean_length(flags, folder):
        run(f"{line} {flags} --save_dir {folder}")
        return sum(map(len, open_model(Path(folder)).vocabulary(0).encode(numbers))) / len(numbers)

    assert mean_length("", "fit") > 5 and mean_length("--subwords 8000", "given") == 1


def test_a_small_corpus_whose_words_repeat_keeps_its_vocabulary():
    assert learn_subwords(SOURCES, 60, fit=True) == learn_subwords(SOURCES, 60)


def test_a_mark_that_the_source_vocabulary_lacks_takes_its_ascii_form():
    words = Subwords(others_vocabulary([*SOURCES, 'don\'t "the" «dog» -']))
    typed, plain = ["don’t “the” «dog» —", 'don\'t "the" «dog» -']
    assert TextForm().encode(words, [typed], is_source=True) == words.encode([plain])
    assert words.unknown in TextForm().encode(words, [typed], is_source=False)[0]
    source, target = extended([words, words], [set(typed), set(typed)], shared=False)
    assert (source.size, target.size) == (words.size, words.size + 4)


@pytest.mark.parametrize(
    ("language", "found"),
    [("pt", "por"), ("pt-BR", "por"), ("por", "por"), ("sr", "srp_Cyrl srp_Latn"), ("de", "")],
)
def test_a_language_finds_its_tag(language, found):
    tags = [">>por<<", ">>spa<<", ">>srp_Cyrl<<", ">>srp_Latn<<"]
    assert target_tags(language, tags) == [f">>{code}<<" for code in found.split()]


def test_the_target_languages_tag_is_added_in_training_and_in_use(run, save):
    tags = [">>por<<", ">>spa<<"]
    Path("src.model").write_bytes(others_vocabulary([*SOURCES, "<p>"], control_symbols=tags))
    rows = pairs(8, 1)
    for name, tag in (("bare", ""), ("tagged", ">>por<< ")):
        write_pairs(Path(name), [(tag + a, b) for a, b in rows], ("en", "pt"))
        flags = f"--train {name} --valid {name} --src_lang en --tgt_lang pt --src_vocab src.model"
        run.train("transformer", f"{flags} --save_dir {name}_run")
    assert_same_run("bare_run", "tagged_run", tolerance=0)

    def translated(line, flags="", status=0):
        return run(
            f"translate --model bare_run --input {save('in', line)} --scores {flags}", status
        )

    assert translated("red cat") == translated(">>por<< red cat") != translated(">>spa<< red cat")
    assert translated("red cat", "--tgt_lang es") == translated(">>spa<< red cat")
    assert ">>por<< >>spa<<" in translated("red cat", "--tgt_lang de", status=2).err
    assert "35 sources do not begin with" in run.train("transformer", "--src_vocab src.model").err
