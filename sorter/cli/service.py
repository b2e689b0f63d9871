"""The commands run, record, report, doctor, install and simulate."""

import json
import signal
import sys
import time
from pathlib import Path
from typing import Any

import click

from sorter.cli import options
from sorter.cli.signals import catch_signals
from sorter.cli.sorting import print_summary, validate_output_paths
from sorter.errors import InputError


@click.command()
@options.config
@click.option("--batch", help="Start a batch of this name, unless it is the open one.")
@click.option("--variety", help="Declare the batch's variety, for density and delta_e. A change starts a new batch.")
@click.option("--csv", type=options.OUTPUT_CSV, help="Add one row per fruit to this file.")
@click.option("--record", "recording_directory", type=options.OUTPUT_DIRECTORY, help="Record to this new directory.")
@options.json_flag
def run(
    config: Path,
    batch: str | None,
    variety: str | None,
    csv: Path | None,
    recording_directory: Path | None,
    as_json: bool,
) -> None:
    """Sort from the live camera until SIGTERM or Ctrl-C.

    SIGHUP reloads the recipe and the model. SIGUSR1 begins cleaning mode, and SIGUSR2 ends it.
    """
    signals = catch_signals(signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    from sorter.service.live import run_line

    def serve_console_lazily(*arguments: Any) -> Any:
        from sorter.console.server import serve_console  # A web framework is slow to import.

        return serve_console(*arguments)

    print_summary(run_line(config, signals, serve_console_lazily, csv, recording_directory, batch, variety), as_json)


@click.command()
@options.config
@click.option("--out", type=options.OUTPUT_DIRECTORY, required=True, help="A new directory for the recording.")
@click.option("--seconds", type=options.NumberRange(0.1, 86_400), default=60, show_default=True)
@options.json_flag
def record(config: Path, out: Path, seconds: float, as_json: bool) -> None:
    """Record the camera for `sorter replay`, firing nothing."""
    signals = catch_signals()
    from sorter.service.live import record_line

    print_summary(record_line(config, signals, out, seconds), as_json)


@click.command()
@click.argument("records", type=options.FILE_OR_DIRECTORY, required=False)
@click.option("--config", type=options.FILE, help="Find the records through a line's settings.")
@click.option("--batch", help="A batch's name, or #NUMBER.  [default: the latest with fruit]")
@click.option("--list", "is_listing", is_flag=True, help="List the batches.")
@click.option("--html", type=options.OUTPUT_HTML, help="Write the report as a page.")
@click.option("--csv", type=options.OUTPUT_CSV, help="Write the report as a table.")
@options.json_flag
def report(
    records: Path | None,
    config: Path | None,
    batch: str | None,
    is_listing: bool,
    html: Path | None,
    csv: Path | None,
    as_json: bool,
) -> None:
    """Report on a batch, from a line's records."""
    from sorter.records import report, report_formats
    from sorter.records.database import DATABASE_FILENAME, open_for_reading

    if is_listing and (batch or html or csv):
        raise InputError("--list: only lists the batches. Leave it out to report on one.")
    if config and not records:
        from sorter.settings.line import LineSettings
        from sorter.settings.reader import read_yaml

        records = read_yaml(config, LineSettings).get_records_directory(config) / DATABASE_FILENAME
    elif config or not records:
        raise InputError("Give either the records, or --config with the line's settings.")
    validate_output_paths([html, csv], [config, records])
    with open_for_reading(records) as database:
        if is_listing:
            batches = report.query_batches(database)
            click.echo(json.dumps({"batches": batches}) if as_json else report_formats.format_batches(batches))
            return
        result = report.build_batch_report(database, report.find_batch_id(database, batch))
    report_formats.save_report(result, html, csv)
    click.echo(json.dumps(result) if as_json else report_formats.format_report(result))


@click.command()
@options.config
@click.option("--top-speed-mm-s", type=options.NumberRange(1, 10_000), help="[default: the speed that the camera sees]")
@options.json_flag
def doctor(config: Path, top_speed_mm_s: float | None, as_json: bool) -> None:
    """Check a line from settings to valves.

    It fires nothing, and does not disturb a running line.
    """
    from dataclasses import asdict

    from sorter.service.doctor import run_diagnostics

    results = []
    for result in run_diagnostics(config, top_speed_mm_s):
        results.append(result)
        if not as_json:
            click.echo(f"{result.verdict.upper():<8}{result.check:<13}{result.text}")
    failed_checks = [result.check for result in results if result.verdict == "fail"]
    if as_json:
        click.echo(json.dumps({"ok": not failed_checks, "findings": [asdict(result) for result in results]}))
    sys.exit(2 if "settings" in failed_checks else 1 if failed_checks else 0)


@click.command()
@options.config
@click.option("--name", help="The line's name.  [default: the settings file's]")
@click.option("--root", type=options.OUTPUT_DIRECTORY, default="/", help="Only write the files, below this directory.")
def install(config: Path, name: str | None, root: Path) -> None:
    """Install a line as a systemd service, and start it. Needs root."""
    from sorter.service.install import install_line

    click.echo(install_line(config, name or config.stem, root))


@click.command()
@click.argument("directory", type=options.OUTPUT_DIRECTORY)
def simulate(directory: Path) -> None:
    """Serve a simulated camera and board until stopped.

    Settings for them are written to DIRECTORY.
    """
    signals = catch_signals()
    from sorter.simulator.hardware import simulate_hardware

    with simulate_hardware(directory) as hardware:
        click.echo(f"Serving. Now try: sorter run --config {hardware.config_path}")
        while not signals:
            time.sleep(0.1)
        correct_count, wrong_count, missed_count = hardware.count_outcomes()
    click.echo(
        f"Fruit in the right outlet: {correct_count}; in a wrong one: {wrong_count}; at the belt's end: {missed_count}."
    )


COMMANDS: list[click.Command] = [run, record, report, doctor, install, simulate]
