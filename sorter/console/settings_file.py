"""Changes to the line's settings file that preserve its comments and its other keys."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sorter.files import write_atomically
from sorter.settings.line import LineSettings
from sorter.settings.reader import read_yaml
from sorter.settings.yaml_io import edit_yaml


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def format_path(self, path: Path) -> str:
        """Return `path` relative to the settings directory if it is inside, so that the directory can be moved."""
        directory, path = self.path.parent.absolute(), path.absolute()
        return str(path.relative_to(directory) if path.is_relative_to(directory) else path)

    @contextmanager
    def update_settings(self, changes: Mapping[str, Any]) -> Iterator[LineSettings]:
        """Yield the new settings. The file is replaced only if the block raises no exception."""
        read_yaml(self.path, LineSettings)  # Reports an existing error with its original line number.
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(edit_yaml(self.path.read_bytes(), changes))
            yield read_yaml(temporary_path, LineSettings, base_directory=self.path.parent)
