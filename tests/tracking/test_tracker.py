"""Motion that is not one rigid step per frame."""

from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from sorter.frame import Frame
from sorter.fruit import Outcome
from sorter.optics.mapping import Optics
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from sorter.tracking import tracker
from tests.synthetic_video import (
    BLUE,
    CAMERA_OPTICS,
    SyntheticVideo,
    compute_spacing_error_p95_mm,
    make_layout,
    run_vision_pipeline,
)


def count_keyframes(video):
    with patch.object(tracker, "detect_objects", wraps=tracker.detect_objects) as detect:
        fruit = run_vision_pipeline(video.generate_frames(), CAMERA_OPTICS)[0]
    assert len(video.match_ground_truth(fruit)) == len(fruit) == len(video.ground_truth_fruit)
    return detect.call_count


def render_changing_layout(video, change_fruit):
    renderer = BeltRenderer(CAMERA_OPTICS, [], BeltSurface(BLUE))
    for index, travel_mm in enumerate(video.travels_mm):
        layout = [
            change_fruit(fruit_index, fruit, travel_mm) for fruit_index, fruit in enumerate(video.ground_truth_fruit)
        ]
        renderer.set_layout(sorted(layout, key=lambda fruit: fruit.belt_mm))
        yield Frame(index, index / 50, renderer.render_image(travel_mm))


def test_keyframe_count_depends_on_travel_not_frame_count():
    layout = make_layout(20, (200, 700))
    slow_keyframe_count, fast_keyframe_count = (
        count_keyframes(SyntheticVideo(layout, np.arange(0, 760, step_mm), 120)) for step_mm in (4.0, 8.0)
    )
    assert slow_keyframe_count < 190 / 6
    assert slow_keyframe_count < 1.5 * fast_keyframe_count


def test_fruit_rotating_in_place_are_not_marked_slipped():
    video = SyntheticVideo(make_layout(21, (260, 800), lane_width_mm=60, pitch_mm=100), np.arange(0, 880, 8.0))

    def rotate_fruit(fruit_index, fruit, travel_mm):
        return replace(fruit, rotation=fruit.rotation * np.exp(1j * (-1) ** fruit_index * travel_mm / 40))

    fruit = run_vision_pipeline(render_changing_layout(video, rotate_fruit), CAMERA_OPTICS)[0]
    pairs = video.match_ground_truth(fruit)
    assert len(pairs) == len(fruit)
    assert [counted.exclusion_reason for counted in fruit] == [None] * len(video.ground_truth_fruit)
    assert compute_spacing_error_p95_mm(pairs) <= 4


def test_rolling_skin_texture_does_not_bias_odometer():
    skin = cv2.resize(np.random.default_rng(0).uniform(0.55, 1, (30, 350)), None, fx=8, fy=8)
    y, x = np.ogrid[:240, :640]

    def render_frame(index):
        image = np.full((240, 640, 3), BLUE, np.uint8)
        for fruit_index in range(16):
            if not -30 < (center_x := 5 * index - 50 * fruit_index - 30) < 670:
                continue
            distance = np.hypot(x - center_x, y - (70 + fruit_index % 2 * 100)) / 28
            shading = skin[:, 2100 - 9 * index :][:, :640] * np.sqrt(1 - 0.6 * distance.clip(0, 1) ** 2)
            image[distance < 1] = shading[distance < 1, None] * (40, 150, 250)
        return Frame(index, index / 50, image)

    fruit = run_vision_pipeline(map(render_frame, range(230)), Optics.from_scale(1))[0]
    assert [counted.exclusion_reason for counted in fruit] == [None] * 16
    assert fruit[-1].odometer_mm - fruit[0].odometer_mm == pytest.approx(15 * 50, rel=0.03)


def test_oscillating_fruit_are_counted_once():
    video = SyntheticVideo(make_layout(22, (260, 800), pitch_mm=70), np.arange(0, 880, 6.0))

    def shift_fruit(fruit_index, fruit, travel_mm):
        offset_mm = 4 * np.exp(1j * (travel_mm / 9 + 2 * fruit_index))
        return replace(fruit, belt_mm=fruit.belt_mm + offset_mm.real, across_mm=fruit.across_mm + offset_mm.imag)

    fruit = run_vision_pipeline(render_changing_layout(video, shift_fruit), CAMERA_OPTICS)[0]
    assert len(video.match_ground_truth(fruit)) == len(fruit) == len(video.ground_truth_fruit)


@pytest.mark.parametrize("mm_per_px", [None, 0.5])
def test_oblique_view_counts_each_fruit_without_slip(mm_per_px):
    video = SyntheticVideo(make_layout(23, (260, 1100), lane_width_mm=50), np.arange(0, 1250, 9.0))
    corners = np.float32([[0, 0], [800, 0], [800, 448], [0, 448]])
    homography = cv2.getPerspectiveTransform(corners, np.float32([[0, 110], [800, 0], [800, 448], [0, 338]]))
    frames = (
        replace(frame, image=cv2.warpPerspective(frame.image, homography, (800, 448), borderMode=cv2.BORDER_REPLICATE))
        for frame in video.generate_frames()
    )
    fruit = run_vision_pipeline(frames, Optics.from_scale(mm_per_px))[0]
    assert [counted.exclusion_reason for counted in fruit] == [None] * len(video.ground_truth_fruit)


@pytest.mark.parametrize("repeat_count", [2, 3])
def test_repeated_frames_change_neither_count_nor_speed(repeat_count):
    video = SyntheticVideo(make_layout(24, (260, 700)), np.repeat(np.arange(0, 800, 20.0), repeat_count))
    fruit, motions, _ = run_vision_pipeline(video.generate_frames(), CAMERA_OPTICS)
    assert len(video.match_ground_truth(fruit)) == len(fruit) == len(video.ground_truth_fruit)
    speeds_mm_s = [motion.speed_mm_s for motion in motions if 300 < motion.host_s * 1000 / repeat_count < 700]
    assert speeds_mm_s == pytest.approx([1000 / repeat_count] * len(speeds_mm_s), rel=0.1)
    assert len(speeds_mm_s) > 10


def test_static_fruit_beside_belt_affect_neither_count_nor_travel():
    video = SyntheticVideo(make_layout(25, (260, 900), lane_count=1, pitch_mm=220), np.arange(0, 1000, 15.0))
    static_image = BeltRenderer(
        CAMERA_OPTICS, make_layout(26, (-160, 160), lane_count=3, lane_width_mm=62, pitch_mm=55), BeltSurface()
    ).render_image(0)
    frames = (
        replace(frame, image=np.vstack([static_image[:150], frame.image[150:-150], static_image[-150:]]))
        for frame in video.generate_frames()
    )
    fruit = run_vision_pipeline(frames, CAMERA_OPTICS)[0]
    assert len(fruit) == len(video.ground_truth_fruit)
    assert compute_spacing_error_p95_mm(video.match_ground_truth(fruit)) <= 2


def test_sudden_stop_is_reported_within_two_frames():
    video = SyntheticVideo(make_layout(1, (260, 800)), np.minimum(np.arange(60), 45) * 10.0)
    motions = run_vision_pipeline(video.generate_frames(), CAMERA_OPTICS)[1]
    assert np.diff([motion.host_s for motion in motions]).max() < 2.5 / video.frames_per_s
    assert [motion.speed_mm_s for motion in motions[-8:]] == pytest.approx([0] * 8, abs=20)


def test_fruit_first_seen_past_line_are_counted_after_reversal():
    travels_mm = np.concatenate([np.arange(300, 380, 10.0), np.arange(380, 150, -10), np.arange(150, 520, 10)])
    video = SyntheticVideo(make_layout(5, (180, 460)), travels_mm)
    fruit = run_vision_pipeline(video.generate_frames(), CAMERA_OPTICS, direction="right")[0]
    assert len(video.match_ground_truth(fruit)) == len(fruit) == len(video.ground_truth_fruit)


@pytest.mark.parametrize("belt_mm", [500, 520, 540])
def test_fruit_that_starts_rolling_before_line_is_marked_slipped(belt_mm):
    rolling_fruit = replace(make_layout(4)[0], belt_mm=belt_mm, across_mm=0, lane=2)
    other_fruit = [fruit for fruit in make_layout(3, (260, 700)) if fruit.lane != 2]
    video = SyntheticVideo([rolling_fruit, *other_fruit], np.arange(100, belt_mm + 60, 10.0))

    def roll_first(fruit_index, fruit, travel_mm):
        return fruit if fruit_index else replace(fruit, belt_mm=belt_mm + 0.2 * max(0, travel_mm - belt_mm + 40))

    fruit = run_vision_pipeline(render_changing_layout(video, roll_first), CAMERA_OPTICS, lanes=3)[0]
    assert [(counted.lane, counted.exclusion_reason) for counted in fruit if counted.exclusion_reason] == [
        (2, Outcome.SLIPPED)
    ]


def test_first_fruit_is_marked_slipped_without_calibration():
    layout = [
        replace(fruit, belt_mm=300, across_mm=across_mm)
        for fruit, across_mm in zip(make_layout(4), (0, -56, 56), strict=False)
    ]

    def roll_first(fruit_index, fruit, travel_mm):
        return fruit if fruit_index else replace(fruit, belt_mm=300 + 0.15 * (travel_mm - 300))

    frames = render_changing_layout(SyntheticVideo(layout, np.arange(0, 360, 10.0)), roll_first)
    fruit = run_vision_pipeline(frames, Optics.from_scale(0.417), lanes=3)[0]
    assert {counted.lane: counted.exclusion_reason for counted in fruit} == {1: None, 2: Outcome.SLIPPED, 3: None}


def test_neighbor_missed_by_last_keyframe_limits_clearance():
    first, second = (replace(fruit, across_mm=0, rotation=1 + 0j) for fruit in make_layout(4)[:2])
    gap_mm = -first.extent_mm[0] + 5
    layout = [replace(first, belt_mm=300), replace(second, belt_mm=300 + gap_mm + second.extent_mm[1])]
    detect_objects = tracker.detect_objects

    def drop_second_detection_near_line(*arguments):
        detections = sorted(detect_objects(*arguments), key=lambda detection: -detection.ellipse.x)
        return detections[:1] if detections and detections[0].ellipse.x > 270 else detections

    with patch.object(tracker, "detect_objects", drop_second_detection_near_line):
        fruit = run_vision_pipeline(SyntheticVideo(layout, np.arange(0, 320, 10.0)).generate_frames(), CAMERA_OPTICS)[0]
    assert fruit[0].clearance_mm == pytest.approx(gap_mm, abs=4)


def test_large_neighbor_limits_clearance_at_belt_start():
    date = replace(make_layout(4)[0], belt_mm=4, across_mm=0, rotation=1 + 0j)
    video = SyntheticVideo([date], np.concatenate([np.zeros(15), np.arange(0, 40, 2.0)]))
    gap_mm = -date.extent_mm[0] + 4

    def render_frames():
        for frame, travel_mm in zip(video.generate_frames(), video.travels_mm, strict=True):
            x = int(video.renderer.project_center_px(date, travel_mm)[0] - 2.5 * gap_mm - 75)
            cv2.circle(frame.image, (x, 224), 75, (30, 130, 240), cv2.FILLED, cv2.LINE_AA)
            yield frame

    fruit = run_vision_pipeline(render_frames(), CAMERA_OPTICS, direction="right")[0]
    assert fruit[0].clearance_mm == pytest.approx(gap_mm, abs=6)
