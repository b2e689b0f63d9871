import pytest

from sorter.errors import InputError
from sorter.records.comparison import BaselineComparison
from sorter.records.csv_writer import make_belt_row
from tests.records.factories import make_record, write_fruit_csv


@pytest.mark.parametrize("reformat", [str, lambda text: "\ufeff" + text.replace(",", ";").replace(".", ",")])
def test_additional_fruit_does_not_shift_later_matches(tmp_path, reformat):
    baseline_path = write_fruit_csv(tmp_path / "baseline.csv", [1, 3, 4, 5])
    baseline_path.write_text(reformat(baseline_path.read_text()), encoding="utf-8")
    comparison = BaselineComparison(baseline_path)
    for record in (make_record(1), make_record(2), make_record(3), make_record(4, "Tenicin", "small")):
        comparison.add_row(make_belt_row(record, 0) | {"id": record.fruit.id + 10})
    assert comparison.find_changes() == [
        "fruit 12 at 0.20 s: newly found",
        "fruit 14 at 0.40 s: variety Ghars → Tenicin, outlet big → small",
        "fruit 5 at 0.50 s of the earlier table: no longer found",
    ]


@pytest.mark.parametrize(("retained", "location"), [(slice(-30), "line 3"), (slice(9, None), "line 1")])
def test_truncated_baseline_raises_error_with_line_number(tmp_path, retained, location):
    baseline_path = write_fruit_csv(tmp_path / "baseline.csv", [1, 2])
    baseline_path.write_text(baseline_path.read_text()[retained])
    with pytest.raises(InputError, match=location):
        BaselineComparison(baseline_path)
