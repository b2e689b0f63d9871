"""BeltEstimator and its fit, without images."""

import math
import random

import numpy as np
import pytest

from sorter.alarms import AlarmCode
from sorter.motion import BeltMotion
from sorter.tracking.belt_estimator import BeltEstimator, MotionStep
from sorter.tracking.trajectory import Trajectory


def make_estimator(direction):
    estimator = BeltEstimator()
    estimator.set_geometry(direction, chord_mm=10)
    return estimator


def add_steps(estimator, steps_mm, interval_s=0.02, is_measured=True):
    for step_mm in steps_mm:
        estimator.add_step(estimator.motion.host_s + interval_s, MotionStep(step_mm, is_measured, is_measured))


def test_decelerating_belt_is_predicted_to_stop_without_reversing():
    motion = BeltMotion(host_s=10, travel_mm=0, speed_mm_s=1000, acceleration_mm_s2=-1000)
    assert motion.predict_arrival_s(375) == pytest.approx(10.5)
    assert motion.predict_arrival_s(501) == math.inf
    assert (motion.predict_travel_mm(15), motion.predict_speed_mm_s(15)) == (500, 0)


@pytest.mark.parametrize("frames_per_s", [15, 30, 120])
@pytest.mark.parametrize("acceleration", [0, 500, -500])
def test_position_is_extrapolated_despite_noise_and_dropped_frames(frames_per_s, acceleration):
    rng = random.Random(frames_per_s)
    trajectory = Trajectory(min_noise=0.03)
    for index in range(2 * frames_per_s + 1):
        time_s = index / frames_per_s
        if index % 7 != 3:
            trajectory.add_sample(time_s, 1500 * time_s + acceleration * time_s**2 / 2 + rng.gauss(0, 0.1))
    assert trajectory.estimate_position(2.1) == pytest.approx(1500 * 2.1 + acceleration * 2.1**2 / 2, abs=0.6)
    assert trajectory.estimate_position(-1) is None


@pytest.mark.parametrize("seed", range(3))
def test_jitter_is_not_fitted_as_acceleration(seed):
    rng = random.Random(seed)
    trajectory = Trajectory(min_noise=0.03)
    for index in range(3000):
        time_s = index / 60
        trajectory.add_sample(time_s, 2000 * time_s + rng.gauss(0, 2))
        if time_s > 1:
            assert trajectory.estimate_position(time_s + 0.1) == pytest.approx(2000 * (time_s + 0.1), abs=10)


def test_top_speed_survives_stop_and_expires_with_travel():
    estimator = make_estimator("right")
    add_steps(estimator, [20] * 100 + [0] * 1000 + [2] * 100)
    assert (estimator.motion.speed_mm_s, estimator.motion.top_speed_mm_s) == pytest.approx((100, 1000))
    add_steps(estimator, [2] * 2000)
    assert estimator.motion.top_speed_mm_s == pytest.approx(100)


def test_burst_of_frames_does_not_inflate_top_speed():
    estimator = make_estimator("right")
    add_steps(estimator, [20] * 100)
    add_steps(estimator, [20] * 3, interval_s=1e-4)
    add_steps(estimator, [20] * 50)
    assert estimator.motion.top_speed_mm_s < 1300


def test_direction_alarm_persists_through_stop_and_ends_with_forward_travel():
    estimator = make_estimator("right")
    add_steps(estimator, [-20] * 500 + [0.5, -0.5] * 100)
    assert estimator.direction_alarm.code is AlarmCode.BELT_DIRECTION
    add_steps(estimator, [20] * 3)
    assert estimator.direction_alarm is None


@pytest.mark.parametrize(
    ("direction", "steps_mm", "is_measured"),
    [("right", np.tile([20] * 20 + [-10] * 10, 10), True), ("right", [-20] * 100, False), (None, [-20] * 100, True)],
    ids=["repeated roll-backs", "assumed steps", "no direction"],
)
def test_no_direction_alarm_without_sustained_measured_reversal(direction, steps_mm, is_measured):
    estimator = make_estimator(direction)
    for step_mm in steps_mm:
        add_steps(estimator, [step_mm], is_measured=is_measured)
        assert estimator.direction_alarm is None
