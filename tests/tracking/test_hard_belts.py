"""Counting and measurement under difficult cameras, belts, motion and illumination."""

from dataclasses import replace
from itertools import cycle

import cv2
import numpy as np
import pytest

from sorter.frame import Frame
from sorter.fruit import Outcome
from sorter.optics.mapping import Optics
from sorter.simulator.layout import GroundTruthFruit, generate_layout
from sorter.simulator.looped_belt import LoopedBelt
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from sorter.simulator.sprites import Sprite, extract_sprites
from tests.synthetic_video import (
    BLUE,
    CAMERA_OPTICS,
    GRAY,
    GREEN,
    WHITE,
    SyntheticVideo,
    compute_size_error_p95_mm,
    compute_spacing_error_p95_mm,
    generate_date_sprites,
    make_layout,
    run_vision_pipeline,
)

NO_SCALE = Optics.from_scale(None)


def assert_counted_once(video, optics=None, expected_count=None, **settings):
    fruit, _, _ = run_vision_pipeline(video.generate_frames(), optics or video.optics, **settings)
    pairs = video.match_ground_truth(fruit)
    expected_count = len(video.ground_truth_fruit) if expected_count is None else expected_count
    assert (len(pairs), len(fruit)) == (expected_count, expected_count)
    return pairs


def make_random_setup(seed):
    rng = np.random.default_rng(seed)
    quadrant = seed % 4
    height_mm = rng.uniform(350, 700)
    optics = make_simulated_optics(
        (560, 900) if quadrant % 2 else (900, 560),
        height_mm,
        focal_px=height_mm / rng.uniform(0.33, 0.42),
        tilt_deg=tuple(rng.uniform(-4, 4, 2)),
        k1=rng.uniform(-0.2, 0.05),
    )
    heading = 1j**quadrant * np.exp(1j * rng.uniform(-0.04, 0.04))
    return rng, optics, heading, [WHITE, BLUE, GREEN, GRAY, WHITE][seed % 5]


@pytest.mark.parametrize("seed", range(8))
def test_random_camera_color_direction_and_speed_meet_accuracy_limits(seed):
    rng, optics, heading, color = make_random_setup(seed)
    step_mm = rng.uniform(12, 67)
    layout = make_layout(seed, (280, 1500), lane_width_mm=52, pitch_mm=rng.uniform(60, 110))
    pairs = assert_counted_once(
        SyntheticVideo(layout, np.arange(0, 1700, step_mm), 30, optics, BeltSurface(color), heading)
    )
    assert compute_size_error_p95_mm(pairs) <= 0.3
    assert compute_spacing_error_p95_mm(pairs) <= 2


@pytest.mark.parametrize("seed", range(10, 14))
def test_dirty_belt_with_varying_speed_and_dropped_frames_meets_accuracy_limits(seed):
    rng, optics, heading, color = make_random_setup(seed)
    layout = make_layout(seed, (280, 1400), lane_width_mm=52, touching_fraction=0.15)
    steps_mm = 11 + 4 * np.sin(np.arange(180) / 12)
    steps_mm *= np.clip(abs(np.arange(180) - 90) / 10 - 1, 0, 1)
    video = SyntheticVideo(
        layout,
        np.cumsum(steps_mm),
        optics=optics,
        surface=BeltSurface(color, is_dirty=True, shadow_strength=0.45),
        heading=heading,
        brightness=np.linspace(1, 0.75, 180),
        dropped_indices=tuple(rng.choice(180, 9, replace=False)),
    )
    pairs = assert_counted_once(video)
    assert compute_size_error_p95_mm(pairs) <= 0.6
    assert compute_spacing_error_p95_mm(pairs) <= 4


def test_fruit_vibrating_on_line_during_stop_is_counted_once():
    layout = make_layout(1, (260, 600))
    on_line_mm = layout[4].belt_mm
    approach_mm = np.arange(on_line_mm, 0, -10)[::-1]
    travels_mm = np.concatenate([approach_mm, on_line_mm + 0.8 * np.sin(np.arange(40)), np.arange(on_line_mm, 750, 10)])
    assert compute_spacing_error_p95_mm(assert_counted_once(SyntheticVideo(layout, travels_mm))) <= 2


@pytest.mark.parametrize("reverse_mm", [60, 400])
def test_reversal_counts_each_fruit_once(reverse_mm):
    steps_mm = np.concatenate(
        [np.full(70, 10), np.linspace(10, -10, 6), np.full(reverse_mm // 10, -10), np.linspace(-10, 10, 6)]
    )
    travels_mm = np.cumsum(np.concatenate([steps_mm, np.full(45 + reverse_mm // 10, 10)]))
    assert compute_spacing_error_p95_mm(assert_counted_once(SyntheticVideo(make_layout(2), travels_mm))) <= 2


def test_speed_change_on_empty_belt_keeps_spacing():
    layout = make_layout(3, (260, 500)) + make_layout(4, (1300, 1500))
    travels_mm = np.cumsum(np.interp(np.arange(170), [70, 100], [12, 8]))
    assert compute_spacing_error_p95_mm(assert_counted_once(SyntheticVideo(layout, travels_mm))) <= 2


@pytest.mark.parametrize("color", [WHITE, BLUE])
@pytest.mark.parametrize("stopped_frame_count", [0, 40])
def test_start_on_full_belt_counts_fruit_before_line(color, stopped_frame_count):
    layout = [fruit for fruit in make_layout(5, (-300, 700), pitch_mm=50) if abs(fruit.belt_mm) > 25]
    travels_mm = np.concatenate([np.zeros(stopped_frame_count), np.arange(0, 800, 12)])
    pairs = assert_counted_once(
        SyntheticVideo(layout, travels_mm, surface=BeltSurface(color)),
        expected_count=sum(fruit.belt_mm > 0 for fruit in layout),
    )
    assert compute_size_error_p95_mm(pairs) <= 0.3


def test_dropped_frames_without_timestamp_gap_keep_spacing():
    travels_mm = np.delete(np.arange(0, 1200, 25.0), [15, 22, 23, 31])
    assert compute_spacing_error_p95_mm(assert_counted_once(SyntheticVideo(make_layout(6), travels_mm))) <= 2


def test_speed_recovers_after_timestamp_burst():
    video = SyntheticVideo(make_layout(6, (260, 1200)), np.arange(0, 1400, 20.0))
    # Frames 16 to 29 arrive in one burst, as after a stall, so the apparent speed is far too high.
    times_s = np.cumsum(np.where((np.arange(70) > 15) & (np.arange(70) < 30), 1e-4, 0.02))
    fruit, _, _ = run_vision_pipeline(
        (replace(frame, host_s=times_s[frame.index]) for frame in video.generate_frames()), CAMERA_OPTICS
    )
    assert len(video.match_ground_truth(fruit)) == len(fruit) == len(video.ground_truth_fruit)


@pytest.mark.parametrize("stride", [2, 3])
def test_similar_sparse_fruit_do_not_reverse_estimated_motion(stride):
    belt = LoopedBelt(("Degla Baida", "Tantboucht"), lane_count=1, pitch_mm=110, mm_per_px=1, frame_count=120)
    frames = (Frame(index, index / 20, belt.images[index * stride % 120]) for index in range(130))
    motions = run_vision_pipeline(frames, Optics.from_scale(1), direction="right")[1][-90:]
    assert np.diff([motion.travel_mm for motion in motions]) == pytest.approx(stride * belt.step_mm, abs=1)


def test_isolated_fruit_on_fast_belt_are_measured():
    layout = make_layout(7, (300, 4000), lane_count=1, pitch_mm=450)
    assert compute_size_error_p95_mm(assert_counted_once(SyntheticVideo(layout, np.arange(0, 4300, 60.0), 30))) <= 0.3


@pytest.mark.parametrize("optics", [CAMERA_OPTICS, NO_SCALE], ids=["calibrated", "no scale"])
@pytest.mark.parametrize("openings", ["none", "holes", "slots"])
class TestOpenings:
    def test_empty_dirty_belt_counts_no_fruit(self, optics, openings):
        surface = BeltSurface(is_dirty=True, openings=openings)
        assert_counted_once(SyntheticVideo([], np.arange(0, 1500, 13.0), surface=surface), optics)

    def test_fruit_are_counted_once(self, optics, openings):
        surface = BeltSurface(openings=openings)
        assert_counted_once(SyntheticVideo(make_layout(8, (200, 800)), np.arange(0, 900, 7.0), surface=surface), optics)


@pytest.mark.parametrize("optics", [CAMERA_OPTICS, NO_SCALE], ids=["calibrated", "no scale"])
def test_clustered_fruit_are_counted_once(optics):
    rng = np.random.default_rng(9)
    sprites, layout = generate_date_sprites(rng), []
    for center_mm in range(300, 1300, 200):
        while sum(abs(fruit.belt_mm - center_mm) < 95 for fruit in layout) < 6:
            layout.append(add_touching_fruit(next(sprites), center_mm, layout, rng))
    layout.sort(key=lambda fruit: fruit.belt_mm)
    video = SyntheticVideo(layout, np.arange(0, 1400, 10.0), optics=make_simulated_optics((800, 560), focal_px=1150))
    assert_counted_once(video, replace(optics, image_size_px=None))


def make_ball_sprite(rng, color, radii_mm=(14, 14)):
    radius_x_px, radius_y_px = np.array(radii_mm) * rng.uniform(0.88, 1.12) / 0.25
    y, x = np.ogrid[-90:91, -90:91]
    shading = 0.55 + 0.45 * np.sqrt(np.clip(1 - (x / radius_x_px) ** 2 - (y / radius_y_px) ** 2, 0, 1))
    angles = np.linspace(0, 2 * np.pi, 240, endpoint=False)
    outline = np.stack([radius_x_px * np.cos(angles), radius_y_px * np.sin(angles)], axis=1) + 90
    return Sprite.from_outline("ball", (shading[..., None] * color).astype(np.uint8), outline, 0.25)


@pytest.mark.parametrize(
    ("color", "surface", "spacing_factor"),
    [
        ((20, 130, 240), BeltSurface((60, 60, 60), shadow_strength=0.6), 0.9),
        ((240, 245, 250), BeltSurface((170, 170, 170), openings="holes"), 1),
        ((140, 140, 140), BeltSurface(), 1),
    ],
    ids=["overlapping oranges", "white eggs on a perforated belt", "stones of a shadow's colour"],
)
def test_clusters_of_other_goods_are_counted_once(color, surface, spacing_factor):
    rng, layout = np.random.default_rng(2), []
    for center_mm in (300, 520, 740):
        cluster = []
        for _ in range(7):
            cluster.append(add_touching_fruit(make_ball_sprite(rng, color), center_mm, cluster, rng))
        layout += [
            replace(
                fruit,
                belt_mm=center_mm + (fruit.belt_mm - center_mm) * spacing_factor,
                across_mm=fruit.across_mm * spacing_factor,
            )
            for fruit in cluster
        ]
    layout.sort(key=lambda fruit: fruit.belt_mm)
    optics = make_simulated_optics((800, 640), focal_px=1150)
    assert_counted_once(SyntheticVideo(layout, np.arange(0, 900, 10.0), optics=optics, surface=surface), NO_SCALE)


def add_touching_fruit(sprite, center_mm, layout, rng):
    """Move `sprite` from a random side towards the cluster's centre until it touches a fruit of `layout`."""
    rotation, direction = np.exp(1j * rng.uniform(0, 2 * np.pi, 2))
    outlines_mm = [
        fruit.sprite.outline_mm[::3] * fruit.rotation + complex(-fruit.belt_mm, fruit.across_mm) for fruit in layout
    ]
    other_points_mm = np.concatenate(outlines_mm or [[1e9]])
    for distance_mm in np.arange(90, 0, -0.25):
        position_mm = direction * distance_mm - center_mm
        if abs(other_points_mm[:, None] - position_mm - sprite.outline_mm[::3] * rotation).min() < 0.6:
            break
    return GroundTruthFruit(sprite, -position_mm.real, position_mm.imag, 1, rotation)


def test_dim_video_without_scale_is_counted():
    assert_counted_once(SyntheticVideo(make_layout(10), np.arange(0, 1100, 10.0), brightness=0.25), NO_SCALE)


def test_brightness_steps_keep_size_accuracy():
    brightness = np.where(np.arange(110) // 25 % 2, 0.65, 1.0)
    video = SyntheticVideo(make_layout(11), np.arange(0, 1100, 10.0), brightness=brightness)
    assert compute_size_error_p95_mm(assert_counted_once(video)) <= 0.3


def test_static_machine_parts_are_not_counted():
    video = SyntheticVideo(make_layout(12, lane_count=2), np.arange(0, 1100, 10.0))
    machine_strip = cv2.resize(
        np.random.default_rng(0).integers(0, 255, (3, 30, 3), np.uint8), (800, 70), interpolation=0
    )
    frames = [
        replace(frame, image=np.vstack([machine_strip, frame.image[70:-70], machine_strip]))
        for frame in video.generate_frames()
    ]
    fruit, _, _ = run_vision_pipeline(frames, NO_SCALE)
    assert len(video.match_ground_truth(fruit)) == len(fruit) == len(video.ground_truth_fruit)


def test_region_narrower_than_fruit_counts_all_fruit():
    video = SyntheticVideo(make_layout(13, (260, 700)), np.arange(0, 800, 4.0))
    fruit, _, _ = run_vision_pipeline(video.generate_frames(), NO_SCALE, roi=(370, 0, 60, 448))
    assert len(fruit) == len(video.ground_truth_fruit)


def test_overlapping_fruit_are_marked_merged():
    sprites = [sprite for sprite, _ in zip(generate_date_sprites(np.random.default_rng(3)), range(30), strict=False)]
    first, second = [sprite for sprite in sprites if sprite.variety == "Deglet Nour"][:2]
    layout = [GroundTruthFruit(first, 300, 0, 1, 1 + 0j), GroundTruthFruit(second, 312, 12, 1, 1j)]
    fruit, _, _ = run_vision_pipeline(SyntheticVideo(layout, np.arange(0, 400, 10.0)).generate_frames(), CAMERA_OPTICS)
    assert [counted.exclusion_reason for counted in fruit] == [Outcome.MERGED]


def test_rolling_fruit_is_marked_slipped_and_does_not_affect_others():
    rng = np.random.default_rng(14)
    layout = generate_layout(generate_date_sprites(rng), rng, (260, 800), 2, 120, 80)
    sprite = next(generate_date_sprites(rng))
    video = SyntheticVideo(layout, np.arange(0, 900, 10.0))

    def render_frames():
        for frame, travel_mm in zip(video.generate_frames(), video.travels_mm, strict=True):
            rolling_fruit = GroundTruthFruit(sprite, 450 + 0.1 * travel_mm, 0, 1, 1 + 0j)
            renderer = BeltRenderer(
                CAMERA_OPTICS, sorted([*layout, rolling_fruit], key=lambda fruit: fruit.belt_mm), BeltSurface()
            )
            yield replace(frame, image=renderer.render_image(travel_mm))

    fruit, _, _ = run_vision_pipeline(render_frames(), CAMERA_OPTICS)
    pairs = video.match_ground_truth(fruit)
    assert [counted.exclusion_reason for counted, _ in pairs] == [None] * len(layout)
    assert [counted.exclusion_reason for counted in fruit if counted.exclusion_reason] == [Outcome.SLIPPED]
    assert compute_spacing_error_p95_mm(pairs) <= 2


@pytest.mark.parametrize(
    "brightness", [np.arange(60) > 0, np.clip(np.arange(60) / 8, 0, 1)], ids=["a black first frame", "a fade-in"]
)
def test_dark_first_frames_lose_no_fruit(brightness):
    assert_counted_once(SyntheticVideo(make_layout(15, (260, 700)), np.arange(60) * 14.0, brightness=brightness))


def test_large_object_does_not_make_later_fruit_undersized():
    video = SyntheticVideo(make_layout(16, (330, 800)), np.arange(-200, 900, 14.0))

    def render_frames():
        for frame, travel_mm in zip(video.generate_frames(), video.travels_mm, strict=True):
            cv2.circle(frame.image, (int(400 + 2.4 * (travel_mm - 150)), 224), 170, (40, 90, 140), cv2.FILLED)
            yield frame

    fruit, _, _ = run_vision_pipeline(render_frames(), NO_SCALE)
    assert len(video.match_ground_truth(fruit)) == len(fruit) - 1 == len(video.ground_truth_fruit)


def test_hand_over_line_causes_no_double_count():
    video = SyntheticVideo(make_layout(1, (260, 1500)), np.arange(0, 1100, 14.0))

    def render_frames():
        for frame in video.generate_frames():
            if 30 < frame.index < 70:
                x, y = 210 + 3 * frame.index, int(330 * np.sin((frame.index - 30) / 40 * np.pi))
                cv2.line(frame.image, (x - 60, -200), (x, y - 100), (110, 140, 200), 130)
                cv2.ellipse(frame.image, (x, y - 60), (100, 130), 0, 0, 360, (110, 140, 200), cv2.FILLED)
            yield frame

    fruit, _, _ = run_vision_pipeline(render_frames(), CAMERA_OPTICS)
    assert len(video.match_ground_truth(fruit)) == len(fruit) > 20


def test_start_on_full_perforated_belt_counts_fruit_before_line():
    layout = make_layout(4, (-250, 400), pitch_mm=60)
    optics = make_simulated_optics((640, 360), focal_px=800)
    video = SyntheticVideo(layout, np.arange(0, 480, 7.0), 30, optics, BeltSurface(BLUE, openings="holes"))
    assert_counted_once(video, expected_count=sum(fruit.belt_mm > 0 for fruit in layout))


def test_small_dark_goods_are_not_mistaken_for_perforations():
    rng = np.random.default_rng(17)
    layout = generate_layout(
        (make_ball_sprite(rng, (40, 40, 60), (6, 5)) for _ in range(999)), rng, (-200, 300), 6, 28, 26
    )
    layout = [fruit for fruit in layout if abs(fruit.belt_mm) > 8]
    assert_counted_once(
        SyntheticVideo(layout, np.arange(0, 340, 7.0)), NO_SCALE, sum(fruit.belt_mm > 0 for fruit in layout)
    )


def test_black_dates_on_gray_belt_are_counted(shared_data):
    photo_paths = sorted((shared_data / "dates9/val/Ajwa").iterdir())[::4]
    rng, sprites = (
        np.random.default_rng(0),
        cycle(extract_sprites(photo_path, "Ajwa", 0.146)[0] for photo_path in photo_paths),
    )
    layout = generate_layout(sprites, rng, (220, 700), 3, 56, 66)
    assert_counted_once(SyntheticVideo(layout, np.arange(0, 800, 28.0), 30, surface=BeltSurface((120, 120, 120))))


def test_fruit_just_before_line_at_start_are_counted():
    layout = [fruit for fruit in make_layout(18, (-200, 900), pitch_mm=60) if abs(fruit.belt_mm) > 3]
    assert any(0 < fruit.belt_mm < 40 for fruit in layout)
    assert_counted_once(
        SyntheticVideo(layout, np.arange(0, 1000, 40.0)), expected_count=sum(fruit.belt_mm > 0 for fruit in layout)
    )
