"""Parsing, writing and editing of YAML. No other module imports the YAML library."""

import io
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import Node as Node
from ruamel.yaml.nodes import ScalarNode as ScalarNode
from ruamel.yaml.nodes import SequenceNode as SequenceNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scanner import RoundTripScanner, Scanner

from sorter.errors import InputError

MAX_NESTING_DEPTH = 16

_TAG_PREFIX = "tag:yaml.org,2002:"
# Booleans and indicators of YAML 1.1, and whitespace that an unquoted scalar does not preserve.
_NEEDS_QUOTES = re.compile(r"^(y|n|yes|no|on|off)$|^:|\?|[^\S ]", re.IGNORECASE)


class _Scanner(Scanner):
    """Accepts `{channels:[1]}` and `{min:}`, where ruamel.yaml would make the colon part of the key."""

    scanner_processing_version = (1, 1)

    def scan_plain(self) -> Any:
        token, reader = super().scan_plain(), self.reader
        if self.flow_level and reader.peek() in ",[]{}" and token.value[-1:] == reader.peek(-1) == ":":
            token.value = token.value[:-1].rstrip()
            reader.pointer, reader.index, reader.column = reader.pointer - 1, reader.index - 1, reader.column - 1
        return token


class _RoundTripScanner(_Scanner, RoundTripScanner):
    pass


class _Constructor(RoundTripConstructor):
    """Keeps non-string scalars as nodes, which are written back verbatim: `a: null` and `a:` differ in meaning."""

    def keep_node(self, node: ScalarNode) -> ScalarNode:
        if name := node.anchor:
            node.anchor = Anchor()
            node.anchor.value = name
        return node


class _Representer(RoundTripRepresenter):
    def represent_text(self, text: str) -> ScalarNode:
        return self.represent_scalar(f"{_TAG_PREFIX}str", text, style='"' if _NEEDS_QUOTES.search(text) else None)

    def represent_items(self, items: Sequence[Any]) -> SequenceNode:
        is_inline = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence(f"{_TAG_PREFIX}seq", list(items), flow_style=is_inline)


for _type_name in ("null", "bool", "int", "float", "timestamp", "value"):
    _Constructor.add_constructor(_TAG_PREFIX + _type_name, _Constructor.keep_node)
_Representer.add_representer(ScalarNode, lambda _, node: node)
_Representer.add_representer(type(None), lambda self, _: self.represent_scalar(f"{_TAG_PREFIX}null", "null"))
_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(list, _Representer.represent_items)
_Representer.add_representer(tuple, _Representer.represent_items)


def compose_yaml(content: bytes, source_name: str) -> Node | None:
    """Return the node tree, whose scalars are text with line numbers, or None if `content` is empty."""
    with _convert_errors(source_name):
        return _create_yaml("base").compose(content)


def load_yaml(content: str | bytes) -> Any:
    """Return built-in values, typed as in YAML 1.2: `no` is a string. Raise InputError if `content` is invalid."""
    with _convert_errors("YAML document"):
        return _create_yaml("safe").load(content)


def dump_yaml(values: Any) -> str:
    """Serialize `values` in key order, with mappings in block style and lists of scalars inline."""
    _create_round_trip_yaml(flow_style=False).dump(values, output := io.StringIO())
    return output.getvalue()


def edit_yaml(content: bytes | None, changes: Mapping[str, Any]) -> bytes:
    """Return `content` with `changes` applied and comments kept. None removes a key; `belt.roi` is a nested key."""
    yaml = _create_round_trip_yaml(flow_style=None)
    with _convert_errors("YAML document"):
        document = yaml.load(content or b"")
    if not isinstance(document, CommentedMap):
        document = CommentedMap()
    document.fa.set_block_style()
    for dotted_key, value in changes.items():
        section, _, key = dotted_key.rpartition(".")
        if section and not isinstance(document.get(section), dict):
            document[section] = {}
        mapping = document[section] if section else document
        if value is None:
            mapping.pop(key, None)
        elif not _is_equal(mapping.get(key), value):  # Replacing an equal value would drop the comments inside it.
            mapping[key] = value
    yaml.dump(document, output := io.BytesIO())
    return output.getvalue()


def _is_equal(stored: Any, value: Any) -> bool:
    if isinstance(stored, dict) and isinstance(value, dict):
        return stored.keys() == value.keys() and all(_is_equal(stored[key], value[key]) for key in value)
    if isinstance(stored, list) and isinstance(value, list | tuple):
        return len(stored) == len(value) and all(map(_is_equal, stored, value))
    if isinstance(stored, ScalarNode):
        return value == (stored.value if isinstance(value, str) else load_yaml(stored.value))
    return stored == value


def _create_yaml(mode: str) -> YAML:
    yaml = YAML(typ=mode, pure=True)
    yaml.Scanner = _RoundTripScanner if mode == "rt" else _Scanner
    yaml.composer.warn_double_anchors = False  # The specification allows an anchor to be redefined.
    return yaml


def _create_round_trip_yaml(flow_style: bool | None) -> YAML:
    yaml = _create_yaml("rt")
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    yaml.preserve_quotes, yaml.width, yaml.default_flow_style = True, sys.maxsize, flow_style
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


@contextmanager
def _convert_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Check the colons, quotes and indentation (spaces, not tabs)."
        raise InputError(f"{source_name}, line {line_number}: {error.problem}. {hint}") from error
    except YAMLError as error:
        raise InputError(f"{source_name}: is not text in UTF-8. Save it as UTF-8.") from error
    except (AssertionError, OverflowError, ValueError) as error:  # An invalid %YAML directive, escape or date.
        raise InputError(f"{source_name}: is not valid YAML ({error}). Correct it in a text editor.") from error
    except RecursionError as error:
        raise InputError(f"{source_name}: is nested over {MAX_NESTING_DEPTH} levels deep. Flatten it.") from error
