import itertools
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_mp.base.errors import UserError
from gluon_mp.data.formats import RECORDS, open_file
from gluon_mp.data.records import parse_records

VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.text('a"\\\n]},é😀', max_size=20),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=40)
@given(
    st.lists(st.dictionaries(st.text("ab", max_size=2), VALUES, max_size=3), max_size=4),
    st.sampled_from([None, 1, "lines"]),
    st.integers(1, 9),
)
def test_objects_are_read_wherever_the_text_is_cut(objects, form, size):
    as_lines = "\n".join(map(json.dumps, objects))
    text = as_lines if form == "lines" else json.dumps(objects, indent=form)
    fragments = [text[at : at + size] for at in range(0, len(text), size)]
    expected = json.loads(json.dumps(objects), parse_float=str, parse_constant=str)
    assert [record.fields for record in parse_records(fragments, "a")] == expected


def read_records(path):
    return open_file(path, "utf-8", RECORDS).records()


def test_an_object_has_the_line_on_which_it_starts(tmp_path):
    (tmp_path / "a.json").write_text('[\n{"a":\n [1]},\n\n {"a": "%s"},\n{}]' % ("x" * 70_000))
    assert [record.line for record in read_records(tmp_path / "a.json")] == [2, 5, 6]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"a": 1}\n{"a": \n{"a": 2}\n{"a": 3}\n', "line 2 is not a JSON object"),
        ('{"a": 1}\n\n7\n', "line 3 is not a JSON object"),
        ('{"a": "\\ud83d"}', "line 1 is not a JSON object"),
        ('[{"a": 1},\n{"a": 2}', "line 2: the JSON array needs"),
        ('{"a": ' + "[" * 100_000, "line 1 is not a JSON object"),
    ],
    ids=range(5),
)
def test_broken_json_is_named_with_its_line(tmp_path, text, named):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UserError, match=named):
        list(read_records(tmp_path / "a.json"))


@settings(max_examples=40)
@given(st.lists(VALUES, min_size=1, max_size=3), st.integers(1, 9))
def test_the_end_of_a_large_value_is_found_wherever_it_is_cut(values, size):
    objects = [{"a": "x" * 9, "b": [value] * 9} for value in values]
    text = json.dumps(objects)
    expected = json.loads(text, parse_float=str, parse_constant=str)
    fragments = [text[at : at + size] for at in range(0, len(text), size)]
    with mock.patch("gluon_mp.data.records._LARGE", 4):
        assert [record.fields for record in parse_records(fragments, "a")] == expected


@pytest.mark.parametrize(
    ("start", "fragment", "said"),
    [
        ('{"a": "', 'x\\"}', "string of over 20,000,000"),
        ('{"a": [', "[],0,", "value of over"),
        ('{"a": [', "\n", "value of over 10,000,000 lines"),
    ],
)
def test_a_value_without_an_end_is_refused(monkeypatch, start, fragment, said):
    monkeypatch.setattr("gluon_mp.data.records.MAX_VALUE", 25_000_000)
    with pytest.raises(UserError, match=f"line 1 has a JSON {said}"):
        next(parse_records(itertools.chain([start], itertools.repeat(fragment * 10_000)), "a"))
