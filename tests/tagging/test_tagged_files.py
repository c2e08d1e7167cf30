"""Files of words and tags, as users have them."""

import json
import re

import pytest

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import CellFlags
from gluon_mp.tasks.tagging.entities import find_entities, marks_entities
from gluon_mp.tasks.tagging.reading import SentenceFile, read_sentences
from gluon_mp.tasks.tagging.sentences import Choice
from gluon_mp.tasks.tagging.tag_set import find_tags

from support.files import as_csv

EXPECTED = [(["#", "Ada", "left"], ["O", "B-PER", "O"]), (["#go", '"'], ["B-ORG", "O"])]
CLEAN = '#\tO\nAda\tB-PER\nleft\tO\n\n#go\tB-ORG\n"\tO\n\n'
RECORDS = [{"id": 7, "tokens": words, "ner_tags": tags} for words, tags in EXPECTED]
CONLLU = "".join(
    "\t".join([*line.split(), *"_____"]) + "\n" if line[:1].isdigit() else line + "\n"
    for line in [
        *["# newdoc", "# text = Don't", "1-2 Don't _ _ _", "1 Do do AUX VB", "2 n't not PART RB"],
        *["2.1 it it PRON _", "", "# sent_id = 2", "1 # # SYM NN"],
    ]
)


def read(path, trained=(), **asked):
    found = read_sentences(path, "utf-8", Choice(**asked), Choice(*trained))
    return [(row.words, row.tags) for row in found.rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", CLEAN),
        ("a.txt", CLEAN.replace("\t", "  ").rstrip()),
        ("a.tsv", "\ufeffWord\tTag\r\n" + CLEAN.replace("\n", " \r\n")),
        ("a.tsv", re.sub("[^\t\n]+", r'"\g<0>"', CLEAN.replace('"', '""')) + '""\t""\n'),
        ("a.bio", "\n\n" + CLEAN.replace("\n\n", "\n\t\n\n")),
        ("eng.train", "-DOCSTART- -X- -X- O\n\n" + CLEAN.replace("\t", " NN I-NP ")),
        ("a.conll", "# id 1\tdomain=en\n" + CLEAN.replace("\n\n", "\n\n# text = a b\n")),
        ("a.iob2", '1\t#\tO\n2\tAda\tB-PER\n3\tleft\tO\n\n1\t#go\tB-ORG\n2\t"\tO\n'),
        ("a.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("a.json", json.dumps(RECORDS, indent=1)),
        ("piped", "\n".join(json.dumps({"Words": w, "Tags": " ".join(t)}) for w, t in EXPECTED)),
    ],
)
def test_any_form_gives_the_same_sentences(save, name, content):
    assert read(save(name, content)) == EXPECTED


WORDS = [(["Ada", "paid", "1,000"], ["B-PER", "O", "O"]), (['"', "Oslo"], ["O", "B-LOC"])]
CELLS = [
    {"n": n, "at": at, "word": word, "tag": tag, "first": "" if at else f"Sentence: {n + 1}"}
    for n, sentence in enumerate(WORDS)
    for at, (word, tag) in enumerate(zip(*sentence))
]


def table(header, columns, delimiter="\t", blank=False):
    rows = [header.split(",")] if header else []
    for cells in CELLS:
        rows += [[]] * (blank and cells["at"] == 0 < cells["n"])
        rows.append([name.format(**cells) for name in columns.split()])
    return as_csv(rows, delimiter)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", table("sentence_id,words,labels", "{n} {word} {tag}")),
        ("a.tsv", table("sentence_id,words,labels", "{n}.0 {word} {tag}")),
        ("a.csv", table("doc_id,sentence_id,word,tag", "{n} 0 {word} {tag}", ",")),
        ("a.tsv", table("labels,sentence_id,words", "{tag} {n} {word}")),
        ("a.tsv", table("Word,Tag,Sentence #", "{word} {tag} {first}")),
        ("a.tsv", "My words\n" + table("Word,POS,Entity", "{word} NN {tag}", blank=True)),
        ("a.tsv", table("", "s{n} {word} {tag}")),
        ("a.tsv", table("", "news {at}-{n} {word} {tag}", blank=True)),
        ("a.tsv", table("", "{n} {word} {tag}")),
        ("a.tsv", table("", "{word} {tag} {n}")),
        ("a.tsv", table("", "{n} {at} {word} {tag}")),
        ("a.tsv", table("", "{tag} {word}", blank=True)),
        ("a.csv", table("Sentence #,Word,POS,Tag", "{first} {word} NN {tag}", ",")),
        ("a.txt", table("Sentence #,Word,POS,Tag", "{first} {word} NN {tag}", ";")),
        ("a.csv", table("sentence_id,word,tag", "{n} {word} {tag}", ",").replace("\n", "\n\n")),
        ("a.csv", table("tag,token", "{tag} {word}", ",", blank=True)),
        ("a.csv", table("", "{word} {tag}", ",", blank=True)),
        ("a.csv", as_csv([("tokens", "ner_tags"), *WORDS])),
        ("a.tsv", as_csv([("tokens", "ner_tags"), *WORDS], "\t")),
        ("a.jsonl", "\n".join(json.dumps({"tokens": str(w), "tags": str(t)}) for w, t in WORDS)),
        ("a.jsonl", "\n".join(json.dumps(x | {"sentence_id": x["n"]}) for x in CELLS)),
    ],
    ids=range(21),
)
def test_a_table_of_words_gives_its_sentences(save, name, content):
    assert read(save(name, content)) == WORDS


def test_the_flags_that_a_tables_errors_name_are_the_taggers_too(save):
    path = save("a.csv", 'word,tag\n",O\nAda,B-PER\n')
    with pytest.raises(UserError, match="--quotes no"):
        read(path)
    found = read_sentences(path, "utf-8", Choice(), flags=CellFlags(quotes="no"))
    assert found.rows[0].words == ['"', "Ada"]


def test_label_studios_conll_has_spaces_in_its_tags(save):
    path = save("a.conll", "-DOCSTART- -X- O\nAda -X- _ B-Person Name\nleft -X- _ O\n")
    assert read(path) == [(["Ada", "left"], ["B-Person Name", "O"])]


def test_the_tag_that_transformers_ignores_is_no_tag(save):
    path = save("a.jsonl", '{"tokens": ["a", "b", "c"], "labels": [1, -100, 0]}')
    found = read_sentences(path, "utf-8", Choice(tag_names="O,B-X"))
    assert (found.rows[0].tags, find_tags(found, ())) == (["B-X", "", "O"], ["O", "B-X"])


def test_limits(save):
    with pytest.raises(UserError, match="10,001 different tags, and 10,000 is the limit"):
        tags = "".join(f"a\tT{n}\n\n" for n in range(10_001))
        find_tags(read_sentences(save("a.conll", tags), "utf-8", Choice()), ())
    word = "a" * 500_001
    for content in (f"{word}\tO\n" * 2, json.dumps({"text": word * 2, "label": []})):
        with pytest.raises(UserError, match="line 1 starts a sentence of over 1,000,000"):
            read(save("a", content))


def test_conllu_has_words_and_no_ranges_empty_nodes_or_comments(save):
    path = save("a.conllu", CONLLU)
    assert read(path) == [(["Do", "n't"], ["AUX", "PART"]), (["#"], ["SYM"])]
    assert read(path, word="lemma", tag="XPOS")[0] == (["do", "not"], ["VB", "RB"])


def test_the_numbers_of_heads_are_not_those_of_sentences(save):
    path = save("a.conll", "1 Go 0 VERB\n2 home 1 ADV\n3 now 1 ADV\n")
    assert read(path) == [(["Go", "home", "now"], ["VERB", "ADV", "ADV"])]


def test_a_models_columns_apply_where_the_file_has_them(save):
    assert read(save("a.conllu", CONLLU), (None, "xpos", None, 10))[0][1] == ["VB", "RB"]
    assert read(save("b.conll", CLEAN), (None, "xpos", None, 10)) == EXPECTED
    assert read(save("c.conll", "a N x\nb V y\n"), (None, "1", None, 3))[0][1] == ["N", "V"]
    assert read(save("d.conll", "a N x y\nb V y z\n"), (None, "1", None, 3))[0][1] == ["y", "z"]


def test_numbers_get_their_names(save):
    path = save("a.jsonl", '{"tokens": ["a", 5], "ner_tags": [1, 0]}')
    assert read(path, tag_names="O,B-X") == [(["a", "5"], ["B-X", "O"])]
    with pytest.raises(UserError, match="line 1 has the tag 1, and --tag_names names only 0 to 0"):
        read(path, tag_names="O")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.conll", CLEAN + "lost\n", r"line 8 \(lost\) has 1 of the columns"),
        ("a.conll", "Ada B-PER 0.9\nleft O 0.8\n", "Choose with --tag_column"),
        ("a.conll", "word pos kind\nAda N PER\nleft V O\n", "column pos or kind"),
        ("a.tsv", "Wort\tKlasse\n" + CLEAN, "line 1 may be a header"),
        ("a.conll", "Ada|NNP|B-PER Berg|NNP|I-PER\nShe|PRP|O\n", "each tag joined to its word"),
        ("a.txt", "Ada/NNP left/VBD\nShe/PRP ran/VBD\n", "each tag joined to its word"),
        ("a.csv", "word,tag\nAda,B-PER\nleft,\n", "line 3 has no tag"),
        ("a.jsonl", '{"tokens": ["a"], "pos": ["N"], "named": ["O"]}', "in pos or named"),
        ("a.jsonl", '{"text": "a b", "label": [[0, "X"]]}', "line 1: a span is"),
        ("a.jsonl", '{"text": "a b", "label": "good"}', "use finetune_bert"),
        ("a.conll", "Ada\nleft\n", "has no tags"),
        ("a.csv", "word,tag\n,B-PER\n,O\n", "Column 0 of .* has no words"),
        ("a.conll", "Ada\t_\nleft\t_\n", "has no tags"),
        ("a.conll", "\n\n", "has no sentences"),
        ("a.tsv", "a very good long film\tpos\nnot a good film\tneg\n", "use finetune_bert"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "2 words in tokens and 1 tags"),
        ("a.jsonl", '{"toks": ["a"], "tags": ["O"]}', "--word_column"),
        (
            "a.jsonl",
            '{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ["a"]}',
            "line 2 has no key tags",
        ),
    ],
)
def test_a_fault_is_named(save, name, content, said):
    with pytest.raises(UserError, match=said):
        read(save(name, content))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN + "a\tb-per\n", "differ only in case or form, and each is learnt"),
        (CLEAN + "a\tO.\n", "are not scored as entities: O. (1)"),
        ("a 0\nb 1\n", "Name them with --tag_names"),
        ("a O\nb B-X\n" * 200, "has no blank line"),
    ],
    ids=["case", "stray", "numbers", "one sentence"],
)
def test_a_likely_slip_gets_a_warning(save, monkeypatch, content, said):
    monkeypatch.setattr(log, "warning", (warnings := []).append)
    find_tags(read_sentences(save("a.conll", content), "utf-8", Choice()), ())
    assert len(warnings) == 1 and said in warnings[0]


def words_of(path, form=None):
    file = SentenceFile(path, "utf-8", Choice(), Choice(), tagged=False, form=form)
    return [sentence.words for sentence in file]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Ada left early .\n\nShe ran\n", [["Ada", "left", "early", "."], [], ["She", "ran"]]),
        ("Ada\nleft\n\nShe\n", [["Ada", "left"], ["She"]]),
        ("Ada\nleft\n\n", [["Ada", "left"]]),
        ("Ada B-PER\nleft O\n", [["Ada", "left"]]),
        ("我在北京工作\n他也在这里\n", [list("我在北京工作"), list("他也在这里")]),
        ('{"text": "Ada left"}\n{"text": null}\n', [["Ada", "left"], []]),
        ('{"sentence": "在京"}\n{"sentence": "Hi"}\n', [["在", "京"], ["Hi"]]),
        ("id\ttext\n7\tAda left Oslo.\n", [["Ada", "left", "Oslo", "."]]),
        ("", []),
    ],
)
def test_a_file_to_predict_has_words_or_sentences_on_its_lines(save, content, expected):
    assert words_of(save("input.txt", content)) == expected


def test_a_csv_of_one_column_has_texts(save):
    assert words_of(save("a.csv", '"Ada, Bo"\nHi there\n')) == [["Ada", ",", "Bo"], ["Hi", "there"]]


def test_where_it_could_have_either_a_flag_decides(save):
    path = save("input.txt", "Ada\nleft\n")
    with pytest.raises(UserError, match="--input_format conll"):
        words_of(path)
    assert words_of(path, "conll") == [["Ada", "left"]]
    assert words_of(path, "text") == [["Ada"], ["left"]]


@pytest.mark.parametrize(
    ("name", "sentences", "tags"),
    [
        ("wnut17/wnut17train.conll", 3394, 13),
        ("wnut17/emerging.dev.conll", 1009, 13),
        ("wnut17/emerging.test.annotated", 1287, 13),
        ("ud_partut/en_partut-ud-train.conllu", 1781, 17),
    ],
)
def test_real_files_have_their_published_sizes(shared, name, sentences, tags):
    found = read_sentences(shared / "data" / name, "utf-8", Choice())
    assert (len(found.rows), len(found.tag_counts())) == (sentences, tags)


def test_numbered_words_without_their_tags_are_still_words(save):
    path = save("a.conll", "1\tAda\n2\tleft\n")
    file = SentenceFile(path, "utf-8", Choice(), Choice(width=3), tagged=False)
    assert [row.words for row in file] == [["Ada", "left"]]
    (row,) = read_sentences(path, "utf-8", Choice(), Choice(width=3), need_tags=False).rows
    assert (row.words, row.tags) == (["Ada", "left"], [])


@pytest.mark.parametrize("name", ["a.conll", "a.txt"])
@pytest.mark.parametrize("between", [" ", "\t"])
def test_the_flag_that_is_asked_for_settles_a_header_above_words(save, name, between):
    path = save(name, f"-DOCSTART-\tO\n\nWort\tKlasse\n{CLEAN}".replace("\t", between))
    with pytest.raises(UserError, match="--header yes or --header no"):
        read(path)
    yes, no = (read_sentences(path, "utf-8", Choice(), flags=CellFlags(x)) for x in ("yes", "no"))
    assert [row[:2] for row in yes.rows] == EXPECTED
    assert [row.words for row in no.rows] == [["Wort", *EXPECTED[0][0]], EXPECTED[1][0]]


@pytest.mark.parametrize(
    ("name", "header", "row", "asked"),
    [
        ("a.csv", "id,body\n", "{n},{text}", None),
        ("a.csv", "tweet\n", "{text}", None),
        ("a.csv", "", "{text}", None),
        ("a.csv", "id,by,body\n", "{n},{n}th,{text}", "body"),
        ("a.csv", "", "{text},she said {n}", "0"),
        ("a.tsv", "id\ttext\n", "{n}\t{text}", None),
        ("a.tsv", "", "{n}\t{text}", "1"),
        ("a.tsv", "id\tbody\n", "{n}\t{text}", "body"),
    ],
)
def test_a_tables_texts_to_tag_stay_apart(save, name, header, row, asked):
    def texts_read(column):
        found = SentenceFile(path, "utf-8", Choice(column), Choice(), tagged=False)
        return [sentence.raw for sentence in found]

    texts = ["Ada left.", "Bob came home.", "So did Eve and Ian.", "It rained."]
    path = save(name, header + "\n".join(row.format(n=n, text=x) for n, x in enumerate(texts)))
    assert texts_read(asked) == texts
    if asked and name == "a.csv":
        with pytest.raises(UserError, match="Choose with --word_column"):
            texts_read(None)


SENTENCES = "Ada Berg left .\tB-PER I-PER O O\nHi\tO\nShe saw Oslo\tO O B-LOC\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", SENTENCES),
        ("a.txt", "sentence\ttags\n" + SENTENCES),
        ("a.csv", SENTENCES.replace("\t", ",")),
        ("b.tsv", SENTENCES.replace("\n", "\tnews\n")),
        ("a.tsv", re.sub("(.*)\t(.*)", r"\2\t\1", SENTENCES)),
    ],
)
def test_a_row_may_hold_a_sentence_and_its_tags(save, name, content):
    expected = [tuple(map(str.split, line.split("\t"))) for line in SENTENCES.splitlines()]
    assert read(save(name, content)) == expected
    if content.endswith("LOC\n"):  # To predict, the others need a flag.
        assert words_of(save(name, content)) == [words for words, _ in expected]


def test_a_row_with_too_few_tags_is_named(save):
    with pytest.raises(UserError, match="line 4 has 3 words in column 0 and 2 tags"):
        read(save("a.tsv", SENTENCES + "a b c\tO O\n"))


def test_a_first_word_that_is_a_columns_name_is_a_word(save):
    assert read(save("a.conll", "text O\ntag O\nAda B-PER\n"))[0][0] == ["text", "tag", "Ada"]
    assert read(save("b.conll", "word NN\n" + "cat NN\n" * 30))[0][0][0] == "word"


@pytest.mark.parametrize("tags", ["PER-B PER-I O PER-B", "PER_B PER_I - PER_B"])
def test_a_tag_may_have_its_letter_last(tags):
    assert marks_entities(tags.split()) and not marks_entities(["NN-S", "VB-S", "DT"])
    assert find_entities(tags.split()) == {("PER", 0, 1), ("PER", 3, 3)}


def test_bare_tags_are_entities_with_the_flag_that_the_warning_names(save, monkeypatch):
    monkeypatch.setattr(log, "warning", (warnings := []).append)
    path = save("a.conll", "Ada PER\nBerg PER\nleft O\n")
    find_tags(read_sentences(path, "utf-8", Choice()), ())
    assert "give --tag_scheme io" in warnings[0]
    assert find_entities(read(path, scheme="io")[0][1]) == {("PER", 0, 1)}
    assert read(path, Choice(scheme="io")) == read(path, scheme="io")
