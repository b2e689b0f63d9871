import math
import statistics

import pytest

from sorter.decision.weight import load_density_table, normalize_variety_name
from sorter.errors import InputError
from sorter.fruit import FruitSize

SIZE_10_CM3 = FruitSize(length_mm=40, diameter_mm=22, area_mm2=690, perimeter_mm=99, volume_mm3=10_000)


def test_default_density_is_median_of_published_varieties():
    published = [(41.2, 19.2, 9.39), (47.2, 22.6, 9.92), (42.2, 22.2, 8.18), (39.6, 29.6, 7.45), (25.8, 25.9, 8.91)]
    g_cm3 = statistics.median(1000 * grams / (math.pi / 6 * length * width**2) for length, width, grams in published)
    assert load_density_table(None).estimate_weight_g("Ghars", SIZE_10_CM3) == pytest.approx(10 * g_cm3, abs=0.05)


def test_variety_lookup_ignores_case_and_spaces(tmp_path):
    (tmp_path / "weights.yaml").write_text("format: 1\ndefault_g_cm3: 1\nvarieties_g_cm3:\n  nabtat ali: 1.2\n")
    densities = load_density_table(tmp_path / "weights.yaml")
    assert densities.estimate_weight_g("NabtatAli", SIZE_10_CM3) == pytest.approx(12)
    assert densities.estimate_weight_g("Ajwa", SIZE_10_CM3) == pytest.approx(10)


@pytest.mark.parametrize(
    ("second_entry", "message"), [("AJWA: 1", "line 4.*same variety as 'Ajwa'"), ("Sokari: 1100", "line 4.*Sokari")]
)
def test_invalid_entry_raises_error_with_line_number(tmp_path, second_entry, message):
    (tmp_path / "weights.yaml").write_text(f"format: 1\nvarieties_g_cm3:\n  Ajwa: 1.1\n  {second_entry}\n")
    with pytest.raises(InputError, match=message):
        load_density_table(tmp_path / "weights.yaml")


def test_composed_and_decomposed_accents_normalize_equally():
    assert normalize_variety_name("De\u0301glet nour") == normalize_variety_name("D\u00e9gletNour") == "d\u00e9gletnour"
