"""A fruit's weight, estimated from the volume of its outline."""

import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from sorter.fruit import FruitSize
from sorter.settings.reader import make_validation_error, read_yaml
from sorter.settings.versioned_model import FORMAT_VERSION, VersionedModel

DEFAULT_DENSITY_G_CM3 = 0.79
"""The median over the five varieties that Rybacki et al. weighed and measured."""
MIN_DENSITY_G_CM3, MAX_DENSITY_G_CM3 = 0.05, 5.0

_Density = Annotated[float, Field(ge=MIN_DENSITY_G_CM3, le=MAX_DENSITY_G_CM3)]


def normalize_variety_name(name: str) -> str:
    """Ignore case, separators and Unicode form: users write `Nabtat Ali` for `NabtatAli`, and macOS stores NFD."""
    return "".join(letter for letter in unicodedata.normalize("NFKC", name).casefold() if letter.isalnum())


def find_class_name(name: str, classes: Collection[str]) -> str | None:
    """Return `name` as it is spelled in `classes`, or None if it is not one of them."""
    spellings = {normalize_variety_name(class_name): class_name for class_name in classes}
    return name if name in classes else spellings.get(normalize_variety_name(name))


class DensityTable(VersionedModel):
    """Grams per cm³ of the outline's volume. This apparent density also corrects for wrinkles and flatness."""

    default_g_cm3: _Density = DEFAULT_DENSITY_G_CM3
    varieties_g_cm3: dict[str, _Density] = Field(default_factory=dict)

    @field_validator("varieties_g_cm3")
    @classmethod
    def _reject_duplicates(cls, varieties: dict[str, float]) -> dict[str, float]:
        first_spellings: dict[str, str] = {}
        for name in varieties:
            if (first := first_spellings.setdefault(normalize_variety_name(name), name)) != name:
                raise make_validation_error(f"is the same variety as '{first}'. Keep one of them.", name)
        return varieties

    def estimate_weight_g(self, variety: str, size: FruitSize) -> float:
        return self.get_density_g_cm3(variety) * size.volume_mm3 / 1000

    def get_density_g_cm3(self, variety: str) -> float:
        densities = {normalize_variety_name(name): density for name, density in self.varieties_g_cm3.items()}
        return densities.get(normalize_variety_name(variety), self.default_g_cm3)


def load_density_table(path: Path | None) -> DensityTable:
    return DensityTable(format=FORMAT_VERSION) if path is None else read_yaml(path, DensityTable)
