"""Several views of a fruit that rotates, from their selection to the replay of a recording."""

from contextlib import closing

import numpy as np
import pytest

from sorter.capture.recording import FrameAction
from sorter.classification.metadata import get_shipped_model_path
from sorter.measures import compute_measures
from sorter.optics.mapping import Optics
from sorter.records import frame_recorder
from sorter.records.annotated_video import annotate_image
from sorter.records.frame_recorder import FrameRecorder
from sorter.runtime.controller import LineController
from sorter.runtime.replay import ReplayJob, run_replay
from sorter.runtime.resources import open_resources
from sorter.settings.line import LineSettings
from sorter.settings.service import RecordsSettings
from sorter.tracking.views import MAX_VIEW_COUNT
from tests.fake_skin_model import add_fake_skin_model, find_blemish
from tests.synthetic_video import run_vision_pipeline
from tests.tracking.rotating_fruit import MM_PER_PX, generate_frames

SETTINGS = LineSettings(mm_per_px=MM_PER_PX, backend="onnxruntime", model=get_shipped_model_path("drawn"))


def measure_single_fruit(frames):
    [fruit], _, _ = run_vision_pipeline(frames, Optics.from_scale(MM_PER_PX), direction="right")
    return fruit


def test_stationary_fruit_has_no_extra_view_despite_parallax_gloss_and_flicker():
    frames = generate_frames(
        step_deg=1, flicker=0.15, has_gloss=True, seed=1
    )  # 20° in all, like a change of viewing angle.
    assert measure_single_fruit(frames).extra_views == ()


def test_extra_views_have_brightness_of_view_at_line_despite_flicker():
    fruit = measure_single_fruit(generate_frames(step_deg=17, flicker=0.2))
    assert 3 <= len(fruit.extra_views) < MAX_VIEW_COUNT
    for view in fruit.extra_views:
        assert view.lab_color == pytest.approx(fruit.measurement.lab_color, abs=1.5)


def test_defect_hidden_at_line_is_reported_and_replayed(tmp_path, monkeypatch):
    add_fake_skin_model(monkeypatch)
    monkeypatch.setattr(frame_recorder, "_MAX_RAW_FRAME_BYTES", 2_000_000)  # Fewer frames than the views span.
    frames, live_records, replayed_records = list(generate_frames(step_deg=36, defect_deg=200)), [], []
    with (
        open_resources(SETTINGS) as resources,
        closing(FrameRecorder(RecordsSettings(), None, tmp_path)) as recorder,
        closing(LineController(resources, on_record=live_records.append, recorder=recorder)) as line,
    ):
        line.start_batch("lot", "tenicin")
        for frame in frames:
            line.process_frame(frame, frame.host_s, FrameAction.PROCESS)
            line.wait_for_grading()
    [record] = live_records
    views, measures = (record.fruit.measurement, *record.fruit.extra_views), compute_measures(record.attributes)
    is_blemished = [find_blemish(view).fraction > 0.005 for view in views]
    assert not is_blemished[0] and sum(is_blemished) == 1
    assert record.attributes.blemish_view is views[is_blemished.index(True)]
    assert measures["view_count"] == len(views) >= 4
    assert measures["blemish_mm2"] == pytest.approx(20, rel=0.35)
    assert measures["area_mm2"] == record.fruit.measurement.size.area_mm2
    outline_px = np.array([[380.0, 10], [430, 110]])
    annotated = annotate_image(frames[0].image, [(1, outline_px)], {1: record})
    assert (annotated[:, 430:] == (255, 0, 255)).all(axis=2).any()

    run_replay(ReplayJob(tmp_path, lambda _: SETTINGS, on_record=replayed_records.append))
    [replayed] = replayed_records
    assert compute_measures(replayed.attributes) == pytest.approx(measures, rel=0.01)
    for view, replayed_view in zip(record.fruit.extra_views, replayed.fruit.extra_views, strict=True):
        assert replayed_view.lab_color == pytest.approx(view.lab_color, abs=0.3)
    assert len((tmp_path / "windows.csv").read_text().splitlines()) == 1 + len(views)
