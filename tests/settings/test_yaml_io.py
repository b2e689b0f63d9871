import pytest

from sorter.errors import InputError
from sorter.settings.reader import StrictModel, read_yaml
from sorter.settings.yaml_io import dump_yaml, edit_yaml, load_yaml

COMMENTED_YAML = b"""\
# Line 1
console: null  # Disabled
records:
  # max_mb: 100
mm_per_px: &scale 0.30
other_scale: *scale
names: [True, 010, 'x', 2024-13-45]
channels:
  - 8 # Left lane
  - 10
"""


class NameTable(StrictModel):
    names: dict[str, list[str]]


@pytest.mark.parametrize(
    "name",
    ["no", "On", "null", "~", "", "010", "1e3", "1:30", "a: b", "a,b", "why?", "a\xa0b", "تمر", "a\nb", "=", "<<"],
)
@pytest.mark.parametrize(
    "serialize", [lambda values: dump_yaml(values).encode(), lambda values: edit_yaml(None, values)]
)
def test_strings_round_trip(tmp_path, serialize, name):
    values = {"names": {name: [name]}}
    (path := tmp_path / "names.yaml").write_bytes(serialize(values))
    assert read_yaml(path, NameTable).model_dump() == load_yaml(path.read_bytes()) == values


def test_dump_keeps_key_order_and_writes_scalar_lists_inline():
    assert dump_yaml({"b": {"roi": (1, 2)}, "a": [{"x": None}]}) == "b:\n  roi: [1, 2]\na:\n  - x: null\n"


def test_edit_with_equal_values_changes_nothing():
    assert edit_yaml(COMMENTED_YAML, {"mm_per_px": 0.3, "channels": (8, 10)}) == COMMENTED_YAML


def test_edit_sets_and_removes_keys_and_keeps_comments():
    edited = edit_yaml(COMMENTED_YAML, {"records.max_mb": 5, "names": None, "channels": [8, 11], "belt.lanes": 2})
    unchanged = {"console": None, "mm_per_px": 0.3, "other_scale": 0.3}
    assert load_yaml(edited) == unchanged | {"records": {"max_mb": 5}, "channels": [8, 11], "belt": {"lanes": 2}}
    assert all(text in edited for text in (b"# Line 1", b"console: null  # Disabled", b"# max_mb: 100"))


@pytest.mark.parametrize("parse", [load_yaml, lambda content: load_yaml(edit_yaml(content, {}))])
def test_colon_before_bracket_ends_an_inline_key(parse):
    assert parse(b"a: {b:[1], c:{d: 2}, e: x:y}") == {"a": {"b": [1], "c": {"d": 2}, "e": "x:y"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: c: d", "line 2"),
        (b"a: \xe9", "UTF-8"),
        (b"%YAML 1.3\n---\na: 1", "not valid YAML"),
        (b'a: "\\U99999999"', "not valid YAML"),
    ],
)
@pytest.mark.parametrize("parse", [load_yaml, lambda content: edit_yaml(content, {})])
def test_invalid_yaml_raises_input_error(parse, content, message):
    with pytest.raises(InputError, match=message):
        parse(content)
