"""Rarer settings of a tokenizer, which change the ids or their types."""

import json
import shutil
from pathlib import Path

import pytest
import tokenizers

from gluon_mp.encoders.source import open_stored, read_definition
from gluon_mp.encoders.tokenizer import Tokenizer

from support.encoders import write_definition, write_headed, write_json

PAIR = [("the red cat", "sleeps")]


def encoded(folder, rows=PAIR):
    definition = read_definition(str(folder))
    return Tokenizer(definition.tokenizer, 32, definition.tokenizer_config).encode(rows)


def changed(path, **values):
    write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | values)


@pytest.mark.parametrize(
    ("file", "values", "types"),
    [
        ("config.json", {}, {0, 1}),
        ("config.json", {"type_vocab_size": 1}, {0}),
        ("tokenizer_config.json", {"model_input_names": ["input_ids", "attention_mask"]}, {0}),
    ],
)
def test_a_pair_has_one_type_if_the_model_gets_no_other(tmp_path, file, values, types):
    write_definition(folder := tmp_path / "model", "bert")
    usual = encoded(folder)
    changed(folder / file, **values)
    assert (encoded(folder).ids, set(encoded(folder).types[0])) == (usual.ids, types)


def test_a_roberta_with_berts_tokenizer_takes_pairs_and_its_export_says_so(run):
    folder = write_headed(Path("model"), "roberta")
    shutil.copy(write_headed(Path("bert")) / "vocab.txt", folder)
    changed(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    assert set(encoded(folder).types[0]) == {0}
    for name, types in (("model", []), ("bert", ["token_type_ids"])):
        run(f"export_bert --model {name} --output {name}.out")
        settings = json.loads(Path(f"{name}.out/tokenizer_config.json").read_text())
        assert settings["model_input_names"] == ["input_ids", *types, "attention_mask"]


def test_bpe_dropout_is_off_here_and_in_exports(run):
    folder, rows = write_headed(Path("model"), "roberta"), PAIR * 20
    expected = encoded(folder, rows)
    noisy = tokenizers.Tokenizer.from_str(read_definition("model").tokenizer)
    noisy.model.dropout = 0.5
    noisy.save("model/tokenizer.json")
    assert encoded(folder, rows) == expected
    run("export_bert --model model --output out")
    assert tokenizers.Tokenizer.from_file("out/tokenizer.json").model.dropout is None


def test_the_old_name_of_the_longest_row_is_read_and_a_causal_model_is_refused(run):
    folder = write_headed(Path("model"))
    changed(folder / "tokenizer_config.json", max_len=20)
    assert open_stored("model").config.max_len == 20
    changed(folder / "config.json", is_causal=True)
    assert "is_causal True" in run("export_bert --model model --output out", status=2).err
