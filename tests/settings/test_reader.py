import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sorter.errors import InputError
from sorter.settings.line import LineSettings
from sorter.settings.reader import read_yaml

VALID_YAML = """\
mm_per_px: 0.3
belt:
  lanes: 2
outlets:
  off:
    distance_mm: 1000
    channels: [8, 10]
    delay_ms: 12
    pulse_ms: 20
"""


def read_settings(directory, text):
    path = directory / "line.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_yaml(path, LineSettings)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_YAML,
        VALID_YAML.replace("\n", "\r\n"),
        VALID_YAML.encode("utf-16"),
        VALID_YAML.replace("1000", "1e3"),
        VALID_YAML.replace("1000", "1000  # 1\xa0m"),
        VALID_YAML.replace("8, 10", "08, 010"),
        VALID_YAML.replace("8, 10", "8.0, 1e1"),
        VALID_YAML + "records:\n  # max_mb: 100\nconsole: null\n",
        VALID_YAML.replace("belt:\n  lanes: 2", "belt: {lanes: 2}\nrejects: {outlets:[]}"),
        VALID_YAML.replace("0.3", '"0.3"  # measured'),
    ],
)
def test_equivalent_spellings_and_encodings_give_equal_settings(tmp_path, text):
    result = read_settings(tmp_path, text)
    assert result == read_settings(tmp_path, VALID_YAML)
    assert (result.outlets["off"].channels, result.outlets["off"].distance_mm) == ((8, 10), 1000)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lanes", "lane", r"line 3: belt.lane: unknown key. Did you mean 'lanes'\?"),
        ("pulse_ms: 20", "pulse_ms: 20\n    delay_ms: 3", "line 10: outlets.off.delay_ms: was already given on line 8"),
        ("1000", "-5", "line 6: outlets.off.distance_mm: should be greater than 0, not '-5'"),
        ("1000", "1:30", "line 6: .*not '1:30'"),
        ("0.3", "0,3", "line 1: mm_per_px: .*not '0,3'"),
        ("0.3", "0.3 mm", "line 1: mm_per_px: .*no unit, not '0.3 mm'"),
        ("lanes: 2", "lanes: 2.5e0", "line 3: belt.lanes: .*integer"),
        ("0.3", "0.3\nmodel:", "line 2: model: is empty"),
        ("0.3", "0.3\nmodel: ~nobody-here/m.onnx", "line 2: model: .*user who does not exist"),
        ("0.3", '0.3\nmodel: "a\\0"', "line 2: model: should be the name of one file"),
        ("0.3", "0.3\nmetrics:", "line 2: metrics.port: is missing"),
        ("0.3", "0.3\nconsole: on", "line 2: console: .*Its keys are: port"),
        ("0.3", "0.3\nmqtt: {host: a, topic: b/}", "line 2: mqtt.topic: .*no / at its end"),
        ("[8, 10]", "{8: 10}", r"line 7: outlets.off.channels: should be a list: \[a, b\]"),
        ("off:", '"":', "line 4: outlets: .*without a name"),
        ("0.3", "0.3\ntraits: {eccentricity: a.onnx}", "line 2: traits.eccentricity: .*a column's name"),
        ("0.3", "nan", "line 1: mm_per_px: should be a finite number"),
        ("    delay_ms: 12\n", "", "line 5: outlets.off.delay_ms: is missing"),
        ("[8, 10]", "[8]", "line 7: .*one channel for each of the 2 lanes"),
        ("[8, 10]", "[8, 8]", "line 7: .*channel 8 is taken"),
        ("  lanes", "\tlanes", "line 3: .*spaces, not tabs"),
        ("lanes: 2", "lanes:\xa02", "line 3: .*no-break space"),
        ("lanes: 2", "lanes:2", "line 2: belt: .*a space after each colon"),
        ("lanes: 2", "lanes: 2\n  lane_edges_px: [0, 300]", "line 4: .*3 ascending numbers"),
        ("0.3", "0.3\ncalibration: c.yaml", "line 1: mm_per_px: cannot be given together"),
    ],
)
def test_invalid_value_error_names_line_and_key(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"line.yaml, {message}"):
        read_settings(tmp_path, VALID_YAML.replace(old, new))


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (b"\xff\xd8\xff\xe0\x00", "not text"),
        ("#" * 300_000, "over 256 KiB"),
        ("a: " + "[" * 5000, "nested over"),
        ("a: &a [*a]", "nested over"),
        (ALIAS_BOMB, "50000 values"),
    ],
    ids=range(6),
)
def test_empty_binary_or_oversized_file_raises_input_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_settings(tmp_path, text)


def test_empty_section_takes_defaults(tmp_path):
    assert read_settings(tmp_path, "console:\n  # port: 80\n").console.port == 8080


def test_single_item_needs_no_brackets(tmp_path):
    text = VALID_YAML.replace("lanes: 2", "lanes: 1").replace("[8, 10]", "10") + "rejects: {outlets: off}"
    result = read_settings(tmp_path, text)
    assert (result.outlets["off"].channels, result.rejects.outlets) == ((10,), ("off",))


def test_paths_are_relative_to_the_file(tmp_path):
    assert read_settings(tmp_path, "calibration: cam/c.yaml").calibration == tmp_path / "cam" / "c.yaml"


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, len(VALID_YAML)), st.integers(0, 4), st.text(":-[]{}&*!|>?#'\"\n\t 0a~%\x00é", max_size=4))
def test_random_edit_parses_or_raises_input_error(tmp_path_factory, position, deleted_count, inserted_text):
    try:
        assert isinstance(
            read_settings(
                tmp_path_factory.getbasetemp(),
                VALID_YAML[:position] + inserted_text + VALID_YAML[position + deleted_count :],
            ),
            LineSettings,
        )
    except InputError as error:
        assert "line.yaml" in str(error)
