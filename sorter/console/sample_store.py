"""Labeled samples in the layout that `sorter teach` reads: one directory of images for each class."""

import time
from collections.abc import Iterable
from pathlib import Path

from sorter.capture.samples import save_sample
from sorter.console.api_error import ApiError
from sorter.console.file_names import validate_file_name
from sorter.decision.weight import normalize_variety_name
from sorter.records.outcome_tracker import FruitRecord


class SampleStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._file_prefix = time.strftime("%Y%m%d-%H%M%S")  # Fruit ids restart with each process.

    def list_by_class(self) -> dict[str, list[Path]]:
        """Return the sample paths of each non-empty class, oldest first."""
        directories = sorted(self.directory.glob("[!.]*"))
        return {directory.name: paths for directory in directories if (paths := sorted(directory.glob("[!.]*.png")))}

    def count_by_class(self) -> dict[str, int]:
        return {class_name: len(paths) for class_name, paths in self.list_by_class().items()}

    def get_paths(self, class_name: str) -> list[Path]:
        if not (paths := self.list_by_class().get(class_name)):
            raise ApiError("refused.gone", 404)
        return paths

    def resolve_class_name(self, raw_name: str, model_classes: Iterable[str]) -> str:
        """Return the spelling of an existing class if there is one: `medjool` resolves to `Medjool`."""
        spellings = {normalize_variety_name(name): name for name in (*model_classes, *self.list_by_class())}
        return validate_file_name(spellings.get(normalize_variety_name(raw_name), raw_name))

    def has_sample(self, record: FruitRecord) -> bool:
        return any(self.directory.glob(f"*/{self._get_file_name(record)}"))

    def add_sample(self, class_name: str, record: FruitRecord) -> None:
        """Labeling a fruit again moves its sample to the new class."""
        path = self.directory / class_name / self._get_file_name(record)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_sample(record.fruit.measurement, path)
        _remove_files(set(self.directory.glob(f"*/{path.name}")) - {path})

    def remove_samples(self, class_name: str, file_names: Iterable[str] | None) -> None:
        """If `file_names` is None, remove every sample of the class."""
        _remove_files(path for path in self.get_paths(class_name) if file_names is None or path.name in file_names)

    def _get_file_name(self, record: FruitRecord) -> str:
        return f"{self._file_prefix}-{record.fruit.id:08}.png"


def _remove_files(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
