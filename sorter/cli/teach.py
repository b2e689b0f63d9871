"""The `teach` command."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from sorter.cli import options
from sorter.cli.models import directory_argument, output_option, trait_option


@click.command()
@directory_argument
@trait_option
@options.mm_per_px
@options.detector
@output_option
@options.json_flag
def teach(
    directory: Path, trait: str, mm_per_px: float | None, detector: Path | None, output_path: Path, as_json: bool
) -> None:
    """Make a model in seconds, from about 20 photos a class.

    FOLDER holds a folder of photos for each class, one fruit to a photo. With one class of mostly sound fruit, the
    model measures blemishes and rejects foreign objects.
    """
    from sorter.learning.teaching.teach import teach_model

    result = teach_model(directory, output_path, trait, mm_per_px, detector)
    click.echo(json.dumps(asdict(result)) if as_json else f"{result.format_text()}\nWrote {output_path}")


COMMANDS: list[click.Command] = [teach]
