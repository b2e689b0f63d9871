"""Checks the manual against the commands, settings, alarms and files that exist."""

import csv
import re
import shlex
from pathlib import Path
from typing import get_args

import click
import pytest

from sorter.alarms import AlarmCode
from sorter.cli import main
from sorter.decision.recipe import Recipe
from sorter.settings.line import LineSettings
from sorter.settings.reader import StrictModel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("hw/*.md"), *ROOT.glob("engines/*.md")]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def parse_commands(page):
    """Return the arguments of each `sorter` command in `page`, from code blocks and inline code."""
    text = page.read_text().replace("\\\n", " ")
    matches = re.findall(r"^ *(?:\S*/)?sorter ([a-z].*)$|`sorter ([a-z][^`]*)`", text, re.MULTILINE)
    return [shlex.split(block or inline, comments=True) for block, inline in matches]


def collect_setting_keys(annotation):
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, StrictModel):
        fields = annotation.model_fields
        return set(fields).union(*(collect_setting_keys(field.annotation) for field in fields.values()))
    return {key for type_argument in get_args(annotation) for key in collect_setting_keys(type_argument)}


@parametrize_pages
def test_documented_commands_and_options_exist(page):
    for arguments in parse_commands(page):
        command = main.commands[arguments[0]]
        if isinstance(command, click.Group) and arguments[1:]:
            command = command.commands[arguments[1]]
        flags = {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
        assert {argument for argument in arguments if argument.startswith("--")} <= flags, arguments


@parametrize_pages
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], target


@parametrize_pages
def test_documented_repository_paths_exist(page):
    paths = re.findall(r"[` ]((?:sorter|tests|benchmarks|calibration|engines)/[\w./-]*\w)", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_all_settings_and_commands_are_documented():
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text() for page in PAGES)))
    assert collect_setting_keys(LineSettings) | collect_setting_keys(Recipe) <= words
    assert set(main.commands) == {arguments[0] for arguments in parse_commands(ROOT / "docs" / "reference.md")}


def test_alarm_tables_list_every_cause():
    section = (ROOT / "docs" / "operations.md").read_text().partition("## Alarms")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == {code.key for code in AlarmCode}


def test_readme_commands_run_in_order(sorter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sorter("demo", "--seconds", 1, "--video", "my-belt.mp4")
    commands = [arguments for arguments in parse_commands(ROOT / "README.md") if arguments[0] != "demo"]
    for arguments in commands:
        sorter(*arguments)
    assert len(commands) == 5
    rows = list(csv.DictReader((tmp_path / "sizes.csv").read_text().splitlines()))
    assert len(rows) == 100
    assert sum(row["variety"] == Path(row["file"]).parent.name for row in rows) >= 95
    sorter("replay", "my-belt.mp4", "--config", "line/line.yaml", "--model", "mine.onnx")
