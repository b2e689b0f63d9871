"""Commands that set up and test the diverters."""

import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sorter.cli import options
from sorter.cli.signals import catch_signals
from sorter.errors import InputError

if TYPE_CHECKING:
    from sorter.actuation.driver import Driver
    from sorter.settings.line import LineSettings

_CHANNEL_RANGE = click.IntRange(0, 255)
_pulse_ms_option = click.option("--pulse-ms", type=options.NumberRange(1, 2000), default=100, show_default=True)


def _add_hardware_options(command: Callable[..., Any]) -> Callable[..., Any]:
    config = click.option("--config", type=options.FILE, help="The line's settings.")
    return config(click.option("--port", help="A board's serial port, instead of --config.")(command))


@click.group()
def board() -> None:
    """Set up and test the diverters."""


@board.command()
@click.argument("channel", type=_CHANNEL_RANGE)
@_add_hardware_options
@_pulse_ms_option
def fire(channel: int, config: Path | None, port: str | None, pulse_ms: float) -> None:
    """Fire one valve once."""
    with _connect_driver(_load_settings(config, port)) as driver:
        _fire_channel(driver, channel, pulse_ms, {})


@board.command()
@_add_hardware_options
@_pulse_ms_option
@click.option("--pause-s", type=options.NumberRange(0, 60), default=1, show_default=True, help="Between valves.")
def walk(config: Path | None, port: str | None, pulse_ms: float, pause_s: float) -> None:
    """Fire every valve in turn, naming its outlet and lane."""
    settings = _load_settings(config, port)
    channel_labels = {
        channel: f" ({name}, lane {lane})"
        for name, outlet in settings.outlets.items()
        for lane, channel in enumerate(outlet.channels, 1)
    }
    with _connect_driver(settings) as driver:
        for channel in range(driver.channel_count or 0):
            _fire_channel(driver, channel, pulse_ms, channel_labels)
            time.sleep(pause_s)


@board.command()
@_add_hardware_options
@click.option("--seconds", type=options.NumberRange(0.5, 86_400), default=60, show_default=True)
def encoder(config: Path | None, port: str | None, seconds: float) -> None:
    """Show the encoder's count and the switches' alarms.

    The count must rise as the belt runs forwards.
    """
    from sorter.actuation.board_driver import BoardDriver
    from sorter.actuation.commissioning import connect_driver

    settings = _load_settings(config, port).board
    if settings is None:
        raise InputError(f"{config}: has no board, and only the board reads an encoder. Add it, or give --port.")
    if settings.encoder == "none":
        settings = settings.model_copy(update={"encoder": "quadrature"})
    with connect_driver(settings) as driver:
        assert isinstance(driver, BoardDriver)
        initial_counts = previous_counts = driver.encoder_counts or 0
        previous_s = time.monotonic()
        for _ in range(round(seconds / 0.5)):
            time.sleep(0.5)
            counts, now_s = driver.encoder_counts, time.monotonic()
            if counts is None:
                raise InputError(driver.format_alarms())
            counts_per_s = (counts - previous_counts) / (now_s - previous_s)
            reading = f"{counts - initial_counts:9d} counts {counts_per_s:7.0f} counts/s"
            click.echo(f"{reading} {driver.format_alarms()}".rstrip())
            previous_counts, previous_s = counts, now_s


@board.command()
@click.argument("name")
@options.config
def outlet(name: str, config: Path) -> None:
    """Find an outlet's distance and valve delay, step by step."""
    from sorter.actuation.commissioning import solve_outlet_timing
    from sorter.settings.reader import suggest_name

    outlets = _load_settings(config, None).outlets
    if name not in outlets:
        remedy = suggest_name(name, outlets) if outlets else "Add it, with the distance that a tape measure gives."
        raise InputError(f"{config}: has no outlet '{name}'. {remedy}")
    click.echo(
        f"Leave the settings as they are, and start `sorter run --config {config}` in another terminal.\n"
        f"Film the diverter of '{name}' from above in slow motion, with a ruler beside it, and send it a few fruit.\n"
        "Halfway through the push, measure how far the fruit's center is past the diverter's (negative if before it).",
        err=True,
    )
    distance_mm, delay_ms = solve_outlet_timing(outlets[name], _prompt_trial("slowly"), _prompt_trial("at full speed"))
    click.echo(f"Put these under outlets.{name}, and try again at full speed:", err=True)
    click.echo(f"distance_mm: {distance_mm:.1f}\ndelay_ms: {delay_ms:.1f}")


@board.command("camera-delay")
@options.config
@click.option("--channel", type=_CHANNEL_RANGE, required=True, help="The channel whose lamp the camera sees.")
@click.option("--flashes", type=click.IntRange(5, 200), default=40, show_default=True)
@options.json_flag
def camera_delay(config: Path, channel: int, flashes: int, as_json: bool) -> None:
    """Measure the camera's delay and jitter.

    Stop the belt, and put an LED that is wired to a channel in the center of the image.
    """
    from sorter.actuation.camera_delay import measure_camera_timing
    from sorter.capture.camera import Camera

    settings = _load_settings(config, None)
    if settings.camera is None or settings.board is None:
        raise InputError(f"{config}: camera-delay requires both `camera` and `board`. Add the missing one.")
    with _connect_driver(settings) as driver, Camera(settings.camera.model_copy(update={"delay_ms": 0})) as camera:
        timing = measure_camera_timing(driver, camera, channel, flashes)
    text = (
        f"Set camera.delay_ms to {max(timing.delay_ms, 0):g}.\n"
        f"At {timing.frames_per_s:g} frames/s, 99% of the timestamps deviate by {timing.jitter_ms:g} ms or less, "
        f"which is {timing.jitter_ms:g} mm for each m/s of belt speed."
    )
    click.echo(json.dumps(asdict(timing)) if as_json else text)


@board.command()
def simulate() -> None:
    """Serve a simulated board until stopped.

    Prints its port, to put under `board:` in the settings, and then each pulse.
    """
    stop_signals = catch_signals()
    from sorter.simulator.board import SimulatedBoard

    with SimulatedBoard() as simulated_board:
        click.echo(simulated_board.port)
        printed_count = 0
        while not stop_signals:
            time.sleep(0.2)
            for channel, on_s, off_s in simulated_board.get_pulses()[printed_count:]:
                click.echo(f"channel {channel}: {(off_s - on_s) * 1000:.1f} ms at {on_s:.4f} s")
                printed_count += 1


def _prompt_trial(speed_text: str) -> tuple[float, float]:
    speed = click.prompt(f"Run the belt {speed_text}. Its speed in mm/s", type=options.NumberRange(1, 10_000), err=True)
    return speed, click.prompt("The fruit's overshoot in mm", type=options.NumberRange(-2000, 2000), err=True)


def _load_settings(config: Path | None, port: str | None) -> "LineSettings":
    from sorter.settings.diverters import BoardSettings
    from sorter.settings.line import LineSettings
    from sorter.settings.reader import read_yaml

    if config and port is None:
        settings = read_yaml(config, LineSettings)
        if settings.driver_settings is None:
            raise InputError(f"{config}: names no diverters. Add board or modbus, with the serial port.")
        return settings
    if port and config is None:
        return LineSettings(board=BoardSettings(port=port))
    raise InputError("Give either --config FILE or --port PORT.")


def _connect_driver(settings: "LineSettings") -> AbstractContextManager["Driver"]:
    from sorter.actuation.commissioning import connect_driver

    assert settings.driver_settings
    return connect_driver(settings.driver_settings)


def _fire_channel(driver: "Driver", channel: int, pulse_ms: float, channel_labels: dict[int, str]) -> None:
    driver.submit_test_pulse(channel, pulse_ms / 1000).result()
    click.echo(f"Fired channel {channel}{channel_labels.get(channel, '')} for {pulse_ms:g} ms.")


COMMANDS: list[click.Command] = [board]
