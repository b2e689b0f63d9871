"""The `bench` command."""

import json
from typing import Any

import click

from sorter.cli import options
from sorter.cli.sorting import backend_option, load_line_settings

_REPORT_TEMPLATE = """\
Maximum throughput on a full simulated belt: {images_per_s} images/s with {fruit_per_s} fruit/s, using {backend}.
A frame costs {frame_ms} ms, and a fruit {fruit_ms} ms.
At 50% utilization, this computer sustains {held_frames_per_s:g} frames/s and {held_fruit_per_s} fruit/s.
That frame rate gives enough views of each fruit at belt speeds up to {held_speed_mm_s} mm/s."""


@click.command(context_settings={"show_default": True})
@click.option("--config", type=options.FILE, help="Use this line's models and back end.")
@options.model
@backend_option
@click.option("--size", type=(click.IntRange(320, 4096),) * 2, default=(1280, 720), metavar="W H", help="In pixels.")
@click.option("--fps", type=options.NumberRange(1, 2000), default=60, help="The camera's frame rate.")
@click.option("--view-mm", type=options.NumberRange(150, 1000), default=400, help="The length of belt in the image.")
@click.option("--seconds", type=options.NumberRange(0.1, 600), default=4)
@options.json_flag
def bench(size: tuple[int, int], fps: float, view_mm: float, seconds: float, as_json: bool, **overrides: Any) -> None:
    """Measure the frame and fruit rates that this computer can sustain."""
    from sorter.simulator.capacity import measure_capacity

    result = measure_capacity(load_line_settings(**overrides), size, fps, view_mm, seconds)
    click.echo(json.dumps(result) if as_json else _REPORT_TEMPLATE.format(**result))


COMMANDS: list[click.Command] = [bench]
