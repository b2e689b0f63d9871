"""The line's recipes, which are the YAML files in one directory, and their previous versions."""

import hashlib
import re
import tempfile
from pathlib import Path
from typing import Any

from sorter.console.api_error import ApiError
from sorter.console.file_names import validate_file_name
from sorter.console.settings_file import SettingsFile
from sorter.decision.recipe import Recipe
from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.runtime.client import LineClient
from sorter.settings.yaml_io import dump_yaml, edit_yaml

_MAX_VERSIONS = 50
_RECIPE_KEY_PATTERN = re.compile(rb"^(\xef\xbb\xbf)?(%s)\s*:" % "|".join(Recipe.model_fields).encode(), re.MULTILINE)


def serialize_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return the values as a recipe file holds them, without unset conditions and infinite limits."""
    rules = [rule.model_dump(mode="json", exclude_defaults=True) for rule in recipe.rules]
    return recipe.model_dump(mode="json", exclude={"rules"}, exclude_none=True) | {"rules": rules}


def compute_revision(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12] if path.exists() else None


class RecipeRepository:
    def __init__(self, line: LineClient, settings_file: SettingsFile, versions_directory: Path) -> None:
        self._line, self._settings_file, self._versions_directory = line, settings_file, versions_directory

    @property
    def active_path(self) -> Path:
        path = self._line.resources.settings.recipe
        assert path
        return path

    def list_recipes(self) -> dict[str, Path]:
        yaml_paths = sorted(self.active_path.parent.glob("[!.]*.yaml"))
        recipe_paths = [path for path in yaml_paths if path.is_file() and _RECIPE_KEY_PATTERN.search(path.read_bytes())]
        return {path.stem: path for path in [*recipe_paths, self.active_path]}

    def get_path(self, name: str) -> Path:
        if not (path := self.list_recipes().get(name)):
            raise ApiError("refused.gone", 404)
        return path

    def load_recipe(self, path: Path) -> Recipe:
        return self._line.resources.read_recipe(path)

    def validate_recipe(self, raw_recipe: dict[str, Any]) -> Recipe:
        return self._parse_recipe(dump_yaml(raw_recipe).encode())

    def save_recipe(self, name: str, raw_recipe: dict[str, Any], base_revision: str | None) -> Path:
        """`base_revision` is the revision that was edited, or None for a new recipe."""
        path = self.list_recipes().get(name) or self.active_path.with_name(f"{validate_file_name(name)}.yaml")
        if base_revision is None and path.exists():
            raise ApiError("refused.taken", 409)
        if base_revision != compute_revision(path) or (base_revision and name not in self.list_recipes()):
            raise ApiError("refused.changed", 409)
        values = {"variety": None} | serialize_recipe(self.validate_recipe(raw_recipe))  # None removes the key.
        self._write_with_backup(path, edit_yaml(path.read_bytes() if base_revision else None, values))
        return path

    def activate_recipe(self, path: Path) -> None:
        """Use the recipe from the next fruit on, and save the choice in the settings file."""
        if path == self.active_path:
            self._line.load_recipe_and_model(recipe=path)
            return
        with self._settings_file.update_settings({"recipe": self._settings_file.format_path(path)}):
            self._line.load_recipe_and_model(recipe=path)

    def list_versions(self, path: Path) -> dict[int, Path]:
        """Return the backup files by version number, oldest first."""
        backups = (self._versions_directory / path.stem).glob("*.yaml")
        return dict(sorted((int(backup.stem), backup) for backup in backups if backup.stem.isdecimal()))

    def restore_version(self, path: Path, version: int) -> None:
        if not (backup := self.list_versions(path).get(version)):
            raise ApiError("refused.gone", 404)
        self._parse_recipe(content := backup.read_bytes())
        self._write_with_backup(path, content)

    def _write_with_backup(self, path: Path, content: bytes) -> None:
        if path.exists() and (previous_content := path.read_bytes()) != content:
            backups = self.list_versions(path)
            (directory := self._versions_directory / path.stem).mkdir(parents=True, exist_ok=True)
            with write_atomically(directory / f"{max(backups, default=0) + 1}.yaml") as temporary_path:
                temporary_path.write_bytes(previous_content)
            for expired_backup in list(backups.values())[: 1 - _MAX_VERSIONS]:
                expired_backup.unlink()
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)

    def _parse_recipe(self, content: bytes) -> Recipe:
        """Use a temporary file, so that `content` is validated by the same reader as the line's recipe."""
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory) / "recipe.yaml").write_bytes(content)
            try:
                return self.load_recipe(path)
            except InputError as error:
                raise InputError(str(error).removeprefix(str(path)).partition(": ")[2]) from error
