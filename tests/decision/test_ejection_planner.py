import math
from dataclasses import replace

import numpy as np
import pytest

from sorter.decision.ejection_planner import EjectionPlanner
from sorter.fruit import Fruit, Outcome, Prediction
from sorter.motion import BeltMotion, EjectCommand
from sorter.simulator.diverters import compute_destinations
from tests.decision.factories import OUTLETS, RECIPE_YAML, make_attributes, make_recipe
from tests.synthetic_video import make_layout


@pytest.fixture
def planner(tmp_path):
    return EjectionPlanner(make_recipe(tmp_path), OUTLETS)


def decide_outlet(
    planner, attributes=None, odometer_mm=1000.0, speed_mm_s=1000.0, lag_mm=5, top_speed_mm_s=0, **fields
):
    """`lag_mm` is the belt travel from the crossing to the decision. `fields` override those of the Fruit."""
    attributes = attributes or make_attributes()
    fruit = replace(Fruit(7, 0, 0, odometer_mm, 2, math.inf, attributes.measurement, None), **fields)
    motion = BeltMotion(0, odometer_mm + lag_mm, speed_mm_s, True, top_speed_mm_s=top_speed_mm_s)
    return planner.decide_outlet(fruit, attributes, motion)


def test_command_uses_channel_of_fruit_lane(planner):
    assert decide_outlet(planner).command == EjectCommand(7, 1, 1400, 0.01, 0.02)


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ({"attributes": make_attributes(confidence=0.69)}, Outcome.UNSURE),
        ({"attributes": replace(make_attributes(), traits={"maturity": Prediction("ripe", 0.5, 1)})}, Outcome.UNSURE),
        ({"attributes": make_attributes(known=False)}, Outcome.UNKNOWN),
        ({"attributes": make_attributes("Ajwa")}, Outcome.PASSED),
        ({"exclusion_reason": Outcome.MERGED}, Outcome.MERGED),
        ({"clearance_mm": 22}, Outcome.CROWDED),
        ({"lag_mm": 385}, Outcome.LATE),
    ],
)
def test_excluded_fruit_goes_to_default_outlet_without_command(planner, arguments, outcome):
    decision = decide_outlet(planner, **arguments)
    assert (decision.outlet, decision.outcome, decision.command) == ("default", outcome, None)


def test_sort_unknown_applies_rules_to_unknown_fruit(tmp_path):
    planner = EjectionPlanner(make_recipe(tmp_path, "sort_unknown: yes\n" + RECIPE_YAML), OUTLETS)
    assert decide_outlet(planner, make_attributes(known=False)).outlet == "good"


def test_valve_recovery_uses_top_speed_while_belt_is_slow(planner):
    outcomes = [
        decide_outlet(planner, odometer_mm=odometer_mm, speed_mm_s=speed_mm_s, top_speed_mm_s=1000).outcome
        for odometer_mm, speed_mm_s in ((0, 1000), (55, 100), (70, 100))
    ]
    assert outcomes == [Outcome.SORTED, Outcome.CROWDED, Outcome.SORTED]


@pytest.mark.parametrize("seed", range(6))
def test_pulse_on_crowded_belt_moves_only_its_target(planner, seed):
    rng = np.random.default_rng(seed)
    speed_mm_s = rng.uniform(300, 2000)
    layout = make_layout(seed, (0, 1500), lane_count=2, pitch_mm=rng.uniform(50, 80), touching_fraction=0.2)
    pulses, expected_outlets = [], []
    for fruit in layout:
        neighbors = [other for other in layout if other.lane == fruit.lane and other is not fruit]
        clearance_mm = min(abs(other.belt_mm - fruit.belt_mm - end) for other in neighbors for end in other.extent_mm)
        attributes = make_attributes(str(rng.choice(["Medjool", "no", "Ajwa"])))
        decision = decide_outlet(
            planner, attributes, fruit.belt_mm, speed_mm_s, lane=fruit.lane, clearance_mm=clearance_mm
        )
        expected_outlets.append(decision.outlet if decision.command else None)
        if command := decision.command:
            start_s = command.travel_mm / speed_mm_s - command.delay_s - command.pulse_s / 2
            pulses.append((command.channel, start_s, start_s + command.pulse_s))
    assert pulses
    assert compute_destinations(layout, OUTLETS, pulses, lambda time_s: time_s * speed_mm_s) == expected_outlets
