"""The base class of the YAML files that a command writes, which have a `format` key."""

from pathlib import Path
from typing import Any

from pydantic import model_validator

from sorter.files import write_atomically
from sorter.settings.reader import StrictModel, make_validation_error
from sorter.settings.yaml_io import dump_yaml

FORMAT_VERSION = 1


class VersionedModel(StrictModel):
    format: int

    @model_validator(mode="before")
    @classmethod
    def _check_format(cls, raw_value: Any) -> Any:
        """Runs before the check for unknown keys, which would report a newer format with a misleading message."""
        if isinstance(raw_value, dict) and str(raw_value.get("format", FORMAT_VERSION)) != str(FORMAT_VERSION):
            message = f"this version reads format {FORMAT_VERSION} only. Upgrade sorter, or create the file again."
            raise make_validation_error(message, "format")
        return raw_value

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(dump_yaml(self.model_dump(mode="json", exclude_none=True)), encoding="utf-8")
