"""Validation of a YAML file against a settings model. Each error states the file, the line and a remedy."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from sorter.errors import InputError
from sorter.settings.yaml_io import MAX_NESTING_DEPTH, Node, ScalarNode, SequenceNode, compose_yaml

MAX_FILE_BYTES = 256 * 1024
MAX_VALUE_COUNT = 50_000  # Aliases can expand a small file exponentially.
EMPTY_VALUE_MESSAGE = "is empty. Fill it in, or remove the line."

_NO_BREAK_SPACE = re.compile("^[^#'\"\n]*\N{NO-BREAK SPACE}".encode(), re.MULTILINE)  # Outside comments and quotes.
_SCIENTIFIC_NOTATION = re.compile(r"\d+(\.\d*)?[eE]\+?\d{1,2}")
_MAPPING_EXPECTED = "should hold 'key: value' lines, with a space after each colon."
# These replace the pydantic messages that assume knowledge of Python types.
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "is missing. Add it.",
    "too_short": EMPTY_VALUE_MESSAGE,
    "model_type": _MAPPING_EXPECTED,
    "dict_type": _MAPPING_EXPECTED,
    "tuple_type": "should be a list: [a, b], or a line that begins with '- ' for each item.",
    "path_type": "should be the name of one file.",
    "float_parsing": "should be a number with a decimal point and no unit, not '{input:.60}'.",
    "int_parsing": "should be a whole number with no unit, not '{input:.60}'.",
}

KeyPath = tuple[str | int, ...]
Item = TypeVar("Item")


def make_validation_error(message: str, *key_path: str | int) -> PydanticCustomError:
    """Return an error for a validator to raise. `key_path` is relative to its model, and selects the reported line."""
    return PydanticCustomError("invalid_setting", "{message}", {"message": message, "key_path": key_path})


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the closest of `valid_names`, or all of them."""
    names = {valid_name.casefold(): valid_name for valid_name in valid_names}
    if not names:
        return "There is none yet: add it."
    matches = difflib.get_close_matches(name.casefold(), names, n=1)
    return f"Did you mean '{names[matches[0]]}'?" if matches else f"Use one of: {', '.join(names.values())}."


class StrictModel(BaseModel):
    """The base class of every model that is read from YAML."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        if raw_value == "":  # An empty section takes its defaults.
            return {}
        if isinstance(raw_value, str | list):
            raise make_validation_error(f"{_MAPPING_EXPECTED} Its keys are: {', '.join(cls.model_fields)}.")
        for key in raw_value if isinstance(raw_value, dict) else ():
            if key not in cls.model_fields:
                raise make_validation_error(f"unknown key. {suggest_name(key, cls.model_fields)}", key)
        return raw_value


def _resolve_path(raw_value: Any, info: ValidationInfo) -> Any:
    if not isinstance(raw_value, str):
        return raw_value
    if not raw_value or "\0" in raw_value:
        raise make_validation_error(_MESSAGES_BY_ERROR_TYPE["path_type"])
    try:
        return (info.context or {}).get("base_directory", Path()) / Path(raw_value).expanduser()
    except RuntimeError:
        raise make_validation_error("names the home directory of a user who does not exist. Use a full path.") from None


def _parse_scientific_notation(raw_value: Any) -> Any:
    return float(raw_value) if isinstance(raw_value, str) and _SCIENTIFIC_NOTATION.fullmatch(raw_value) else raw_value


def _wrap_scalar_in_list(raw_value: Any) -> Any:
    return [raw_value] if isinstance(raw_value, str) and raw_value else raw_value


RelativePath = Annotated[Path, BeforeValidator(_resolve_path)]  # Relative to the YAML file's directory.
Integer = Annotated[int, BeforeValidator(_parse_scientific_notation)]  # Accepts `1e3`.
OneOrMany = Annotated[tuple[Item, ...], BeforeValidator(_wrap_scalar_in_list)]  # A single item needs no brackets.


def read_yaml[Model: StrictModel](path: Path, model: type[Model], **context: Any) -> Model:
    """Read `path` as a `model`. Its validators receive `context`, in which `base_directory` anchors relative paths."""
    document = _Document(path)
    try:
        return model.model_validate(document.values, context={"base_directory": path.parent, **context})
    except ValidationError as error:
        details = error.errors()[0]
        key_path = (*details["loc"], *details.get("ctx", {}).get("key_path", ()))
        raise document.make_error(key_path, _describe_error(details)) from error


def _describe_error(error: ErrorDetails) -> str:
    if error["input"] == "" and error["type"] != "missing":
        return EMPTY_VALUE_MESSAGE
    if error["type"] == "invalid_setting":
        return error["msg"]
    if error["type"] in _MESSAGES_BY_ERROR_TYPE:
        return _MESSAGES_BY_ERROR_TYPE[error["type"]].format(input=error["input"])
    actual_value = f", not '{error['input'][:60]}'" if isinstance(error["input"], str) else ""
    return f"{error['msg'].removeprefix('Input ')}{actual_value}."


class _Document:
    """A YAML file's values and line numbers. Scalars stay text, so that the model decides what `no` and `010` mean."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._line_numbers: dict[KeyPath, int] = {(): 1}
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}). Check the name.") from error
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path}: is over {MAX_FILE_BYTES // 1024} KiB. Check that this is the right file.")
        if match := _NO_BREAK_SPACE.search(content):
            line_number = content.count(b"\n", 0, match.end()) + 1
            raise InputError(f"{path}, line {line_number}: contains a no-break space. Retype the line's spaces.")
        if (root := compose_yaml(content, str(path))) is None:
            raise InputError(f"{path}: is empty. Check that this is the right file.")
        self.values = self._convert_node(root, ())

    def make_error(self, key_path: KeyPath, message: str) -> InputError:
        prefixes = (key_path[:length] for length in range(len(key_path), -1, -1))
        line_number = next(self._line_numbers[prefix] for prefix in prefixes if prefix in self._line_numbers)
        name = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in key_path).lstrip(".")
        return InputError(f"{self._path}, line {line_number}: {name + ': ' if name else ''}{message}")

    def _convert_node(self, node: Node, key_path: KeyPath) -> Any:
        if len(key_path) > MAX_NESTING_DEPTH or len(self._line_numbers) > MAX_VALUE_COUNT:
            message = f"is nested over {MAX_NESTING_DEPTH} levels deep or has over {MAX_VALUE_COUNT} values. Reduce it."
            raise self.make_error(key_path[:1], message)
        if isinstance(node, ScalarNode):
            return None if node.style is None and node.value in ("~", "null") else node.value
        if isinstance(node, SequenceNode):
            self._line_numbers |= {(*key_path, i): item.start_mark.line + 1 for i, item in enumerate(node.value)}
            return [self._convert_node(item, (*key_path, i)) for i, item in enumerate(node.value)]
        values = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.make_error(key_path, "has a list or a mapping as a key. Use a plain name.")
            child_path = (*key_path, key.value)
            previous_line = self._line_numbers.get(child_path)
            self._line_numbers[child_path] = key.start_mark.line + 1
            if previous_line:
                raise self.make_error(child_path, f"was already given on line {previous_line}. Keep one of them.")
            values[key.value] = self._convert_node(value, child_path)
        return values
