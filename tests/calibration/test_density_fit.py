import json
import math

import numpy as np
import pytest

from sorter.calibration.density_fit import fit_batch_density, fit_variety_densities
from sorter.calibration.fruit_table import read_fruit_table
from sorter.decision.weight import load_density_table
from sorter.errors import InputError

HEADER = "variety,length_mm,diameter_mm,weight_g\n"
VALID_CSV = HEADER + "Doré,40,20.5,8\nDoré,45,22,12.5\nDoré,35,20,7\n"


@pytest.fixture
def load_table(tmp_path):
    def write_and_read(content, requires_weight=True):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_fruit_table(tmp_path / "t.csv", requires_weight)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        VALID_CSV.encode("utf-8-sig"),
        VALID_CSV.encode("cp1252"),
        VALID_CSV.replace(",", "\t").encode("utf-16"),
        VALID_CSV.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "Weighed on Monday\n\n" + VALID_CSV + "\n,,,\nTotal,120,62.5,27.5\nScale B\n",
        "Pit length (cm);Length (cm);Width [mm];Mass (kg);Cultivar\n"
        "2;4;20,5;0,008;Doré\n2;4,5;22;12.5 g;doré\n2;3,5;20;0,007;DORÉ",
    ],
)
def test_table_formats_and_units_give_same_density(load_table, content):
    (fit,) = fit_variety_densities(load_table(content), None)
    cm3 = math.pi / 6 * (4 * 2.05**2 + 4.5 * 2.2**2 + 3.5 * 2**2)
    assert (fit.variety, fit.fruit, fit.g_cm3) == ("Doré", 3, pytest.approx(27.5 / cm3, abs=1e-4))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (HEADER, "no fruit below"),
        (bytes(range(256)) * 9, "t.csv"),
        (VALID_CSV + "Doré,40,20,heavy\n", "line 5: 'heavy' under 'weight_g'"),
        ("volume_mm3,weight_g\n#DIV/0!,8\n", "line 2: '#DIV/0!'"),
        (VALID_CSV + "Doré,40,20,-8\n", "line 5: '-8'"),
        (VALID_CSV + "Doré,40,20,\n", "line 5: lacks"),
        (VALID_CSV + ",40,20,8\n", "line 5: lacks"),
        (VALID_CSV + "Doré,40,20,5,8\n", "line 5: has more cells"),
        (VALID_CSV + "Doré,4,2,8\n", "line 5: gives a density of 955 g/cm³"),
        (VALID_CSV + "Dorré,40,20,8\n", "line 5: only 1 of 'Dorré'"),
        (VALID_CSV.replace("weight_g", "gross weight,net weight"), "'gross weight' and 'net weight'"),
        ("confidence,volume_mm3,weight_g\n1,9000,7.1\n1,12000,9.5\n1,15000,11.9\n", "own estimates"),
    ],
)
def test_invalid_table_raises_input_error(load_table, content, message):
    with pytest.raises(InputError, match=message):
        fit_variety_densities(load_table(content), None)


def test_leave_one_out_error_matches_manual_calculation(load_table):
    (fit,) = fit_variety_densities(load_table("volume_cm3,weight_g,weighed_g\n10,1,10\n10,1,10\n20,1,26\n"), "Ajwa")
    assert (fit.variety, fit.g_cm3) == ("Ajwa", 1.15)
    assert fit.left_out_g == pytest.approx((2 + 2 + 6) / 3)
    assert fit.mean_only_g == pytest.approx((8 + 8 + 16) / 3)


@pytest.mark.parametrize("seed", range(5))
def test_leave_one_out_error_predicts_error_on_new_fruit(load_table, seed):
    rng = np.random.default_rng(seed)
    cm3 = rng.uniform(6, 25, 5000)
    weights_g = cm3 * rng.uniform(0.7, 1.3) * rng.normal(1, 0.08, 5000)
    rows = "".join(f"{volume},{weight}\n" for volume, weight in zip(cm3[:200], weights_g, strict=False))
    (fit,) = fit_variety_densities(load_table("volume_cm3,weight_g\n" + rows), None)
    assert fit.left_out_g == pytest.approx(np.abs(cm3 * fit.g_cm3 - weights_g)[200:].mean(), rel=0.2)


def make_batch_csv(*groups):
    return "id,variety,volume_mm3\n" + "".join(f"1,{name},{volume_mm3}\n" * count for count, name, volume_mm3 in groups)


def test_batch_fit_tolerates_mislabeled_and_unsized_fruit(load_table):
    fruit_table = load_table(
        make_batch_csv((17, "Ajwa", 10_000), (2, "Rutab", 10_000), (1, "Ajwa", "")), requires_weight=False
    )
    fit = fit_batch_density(fruit_table, 220, None, load_density_table(None))
    assert (fit.varieties, fit.fruit, fit.unsized, fit.g_cm3) == (("Ajwa",), 20, 1, 1.1)
    assert fit.earlier_error_pct == pytest.approx(100 * (0.79 / 1.1 - 1))


def test_mixed_batch_gets_one_density(load_table):
    fruit_table = load_table(make_batch_csv((5, "Ajwa", 10_000), (5, "Rutab", 20_000)), requires_weight=False)
    assert fit_batch_density(fruit_table, 150, None, load_density_table(None)).varieties == ("Ajwa", "Rutab")
    assert fit_batch_density(fruit_table, 150, "Sokari", load_density_table(None)).varieties == ("Sokari",)


@pytest.mark.parametrize(("volume_mm3", "total_g", "message"), [("", 100, "have no size"), (10_000, 0.1, "net grams")])
def test_invalid_batch_raises_input_error(load_table, volume_mm3, total_g, message):
    with pytest.raises(InputError, match=message):
        fit_batch_density(
            load_table(make_batch_csv((10, "Ajwa", volume_mm3)), requires_weight=False),
            total_g,
            None,
            load_density_table(None),
        )


def test_fit_weights_merges_into_existing_file(sorter, tmp_path):
    output_path = tmp_path / "weights.yaml"
    (tmp_path / "scale.csv").write_text(VALID_CSV + VALID_CSV.replace("Doré", "Nabtat Ali"), encoding="utf-8")
    (tmp_path / "run.csv").write_text(make_batch_csv((10, "NabtatAli", 10_000)))
    first_fit = json.loads(sorter("fit-weights", tmp_path / "scale.csv", "--out", output_path, "--json").stdout)[
        "varieties"
    ][0]
    assert "1.200 g/cm³" in sorter("fit-weights", tmp_path / "run.csv", "--batch-g", 120, "--out", output_path).stdout
    assert load_density_table(output_path).varieties_g_cm3 == {"Doré": first_fit["g_cm3"], "NabtatAli": 1.2}


def test_real_table_is_parsed_unmodified(shared_data):
    fruit_table = read_fruit_table(shared_data / "weighed-dates.csv", requires_weight=True)
    assert (fruit_table.rows[0].volume_mm3, fruit_table.rows[0].weight_g) == (
        pytest.approx(math.pi / 6 * 32 * 20**2),
        12,
    )
    assert [(fit.variety, fit.fruit) for fit in fit_variety_densities(fruit_table, None)] == [
        ("Ajwa", 10),
        ("Medjool", 10),
    ]
