import json
import re
from pathlib import Path

import pytest

from sorter.alarms import AlarmCode
from sorter.console.access import AccessControl
from sorter.console.api_error import STATIC_DIRECTORY
from sorter.console.server import build_app
from sorter.fruit import Outcome
from sorter.measures import CONDITION_MEASURES
from sorter.runtime.status import LineMode, LineState
from sorter.settings.console import ConsoleSettings

MESSAGES = {path.stem: json.loads(path.read_bytes()) for path in STATIC_DIRECTORY.glob("translations/*.json")}
JAVASCRIPT_SOURCE = "".join(path.read_text() for path in STATIC_DIRECTORY.rglob("*.js"))
PYTHON_SOURCE = "".join(path.read_text() for path in STATIC_DIRECTORY.parent.rglob("*.py"))

REQUIRED_KEYS = {
    "alarms": [f"{prefix}.{code.key}" for prefix in ("alarm", "remedy") for code in AlarmCode],
    "outcomes": [f"{prefix}.{outcome.value}" for prefix in ("outcome", "reason") for outcome in Outcome],
    "states": [f"state.{state.value}" for state in LineState],
    "modes": [f"mode.{mode.value}" for mode in LineMode],
    "measures": [f"measure.{name}" for name in CONDITION_MEASURES],
    "units": [f"unit.{measure.unit}" for measure in CONDITION_MEASURES.values() if measure.unit],
    "literals": re.findall(r'(?:\btranslate\(|ApiError\(|word: )"([\w.]+)"', JAVASCRIPT_SOURCE + PYTHON_SOURCE),
}


@pytest.mark.parametrize("language", ["fr", "ar"])
def test_translation_has_same_keys_and_placeholders_as_english(language):
    def find_placeholders(messages):
        return {key: sorted(re.findall(r"{\w+}", message)) for key, message in messages.items() if message}

    assert find_placeholders(MESSAGES[language]) == find_placeholders(MESSAGES["en"])


@pytest.mark.parametrize("language", ["en", "fr", "ar"])
@pytest.mark.parametrize("category", REQUIRED_KEYS)
def test_every_required_key_has_a_message(language, category):
    assert REQUIRED_KEYS[category]
    assert [key for key in REQUIRED_KEYS[category] if not MESSAGES[language].get(key)] == []


def test_scripts_never_parse_text_as_html():
    assert not re.findall(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(", JAVASCRIPT_SOURCE)


def test_manual_lists_every_route():
    paths = build_app(None, AccessControl(ConsoleSettings())).openapi()["paths"]
    routes = {f"{method.upper()} {path.removeprefix('/api')}" for path in paths for method in paths[path]}
    manual = (Path(__file__).parents[2] / "docs" / "console.md").read_text()
    assert set(re.findall(r"`((?:GET|PUT|POST|DELETE) /[^`]*)`", manual)) == routes
