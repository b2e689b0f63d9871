import random

import pytest

from sorter.fruit import Outcome
from sorter.records.outcome_tracker import OutcomeTracker
from tests.records.factories import make_record


@pytest.mark.parametrize("seed", range(20))
def test_each_fruit_gets_one_outcome_in_any_report_order(seed):
    rng, tracker, final_records, ordered_records = random.Random(seed), OutcomeTracker(), [], []
    fruit_ids = list(range(1, 40))
    records = [make_record(fruit_id, outcome=rng.choice([Outcome.SORTED, Outcome.UNSURE])) for fruit_id in fruit_ids]
    ejected_ids = [record.fruit.id for record in records if record.decision.command]
    reports = {fruit_id: rng.choice([Outcome.SORTED, Outcome.LATE]) for fruit_id in ejected_ids}
    shuffled_reports = rng.sample(list(reports.items()), len(reports))
    for i, record in enumerate(records):
        final_records += tracker.apply_reports([record], shuffled_reports[i : i + 1])
        ordered_records += tracker.pop_final_records()
    assert sorted(record.fruit.id for record in final_records) == fruit_ids
    assert [record.fruit.id for record in ordered_records] == fruit_ids
    for record in ordered_records:
        assert record.decision.outcome is reports.get(record.fruit.id, Outcome.UNSURE)
        assert record.decision.outlet == ("big" if record.decision.outcome is Outcome.SORTED else "end")
