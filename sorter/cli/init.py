"""The `init` command."""

from importlib.resources import files
from pathlib import Path

import click

from sorter.cli import options
from sorter.errors import InputError
from sorter.files import write_atomically


@click.command()
@click.argument("directory", type=options.OUTPUT_DIRECTORY, default=".")
def init(directory: Path) -> None:
    """Write a commented settings file and recipe to start from."""
    paths = [directory / "line.yaml", directory / "recipe.yaml"]
    for path in filter(Path.exists, paths):
        raise InputError(f"{path}: exists already. Give another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes((files("sorter.settings") / f"first_{path.name}").read_bytes())
    click.echo(f"Wrote {paths[0]} and {paths[1]}. Edit them for your line, and check with `sorter doctor`.")


COMMANDS: list[click.Command] = [init]
