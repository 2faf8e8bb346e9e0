"""Both JSON readers agree with the standard library, and name the line of a mistake."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webhook.documents import jsonstream
from webhook.documents.errors import ParseError
from webhook.documents.jsonstream import JsonStream, parse_json
from webhook.documents.text import decode_text
from webhook.documents.yamldata import to_data

TEXT = st.lists(st.sampled_from(['"', "\\", "ud800", "NaN", "😀", ", ", "1", "\n"])).map("".join)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(1 - (1 << 63), (1 << 63) - 1)
    | st.sampled_from([1.5, -2e-9])
    | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


def streamed(text):
    return list(JsonStream(io.StringIO(text)).objects())


def from_trees(text):
    return [to_data(tree) for tree in parse_json(text, [])]


READERS = pytest.mark.parametrize("read", [streamed, from_trees])


@READERS
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    values=st.lists(st.fixed_dictionaries({"a": VALUES}), max_size=3),
    indent=st.sampled_from([None, 1]),
    chunk=st.integers(1, 40),
)
def test_values_are_read_as_they_were_written(read, values, indent, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonstream, "_CHUNK", chunk)
        assert read(" ".join(json.dumps(each, indent=indent) for each in values)) == values


@READERS
@pytest.mark.parametrize(
    "mistake",
    ["oops", '{"a" 1}', '"é' + "é" * 40 + '" x', "1" * 5000, "1e" + "9" * 30, "NaN", r'"\udc00"'],
    ids=lambda text: text[:9],
)
def test_a_mistake_is_reported_on_its_line(read, mistake):
    with pytest.raises(ParseError, match="not valid JSON") as raised:
        read("[\n" + '"item",\n' * 3000 + mistake + ",\n1]")
    assert raised.value.problem.line == 3002


@READERS
@pytest.mark.parametrize("text", ['{"a": [1', '{} "never closed'])
def test_a_file_that_is_cut_short_is_refused(read, text):
    with pytest.raises(ParseError, match="not valid JSON"):
        read(text)


def test_a_tree_keeps_lines_and_numbers_as_typed_and_notes_duplicate_keys():
    duplicates = []
    _, tree = parse_json('{}\n{"a":\n[1.10,\n1e3],\n"b": 1,\n"b": 2}', duplicates)
    assert [(each.value, each.line) for each in tree.find(("a",)).value] == [("1.10", 3), ("1e3", 4)]
    assert duplicates == [(6, ("b",), "duplicate key; it is also on line 5")]


def test_a_stream_takes_any_mix_of_arrays_lists_and_objects():
    text = f'[1, {1 << 70}] {{"items": [3], "kind": "List"}}{{"items": null}}\n[]'
    assert list(JsonStream(io.StringIO(text)).objects()) == [1, 1 << 70, 3, {"items": None}]


def test_a_stream_skips_what_is_nested_too_deeply():
    (value,) = streamed('{"deep": ' + "[" * 5000 + "]" * 5000 + ', "after": 1}')
    assert (json.dumps(value["deep"]), value["after"]) == ("[" * 200 + "null" + "]" * 200, 1)


def test_a_stream_bounds_each_object_but_not_the_list(monkeypatch):
    monkeypatch.setattr(jsonstream, "LARGEST_VALUE", 100_000)
    text = json.dumps(["x" * 1000] * 1000)
    assert len(list(JsonStream(io.StringIO(text)).objects())) == 1000
    with pytest.raises(ParseError, match="an object over"):
        streamed(f'{{"a": {text}}}')


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "bom"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_is_read(encoding, mark):
    assert decode_text(f"{mark}a: größe\r\n".encode(encoding)) == "a: größe\n"


def test_a_number_that_the_parser_takes_for_two_is_no_crash():
    assert [each.value for each in parse_json("{}00", [])] == [{}, "00", "0"]
