from contextlib import closing

from sorter.capture.recording import FrameAction
from sorter.capture.video import read_video_frames
from sorter.records.comparison import BaselineComparison
from sorter.records.csv_writer import BELT_COLUMNS, create_csv, make_belt_row
from sorter.records.frame_recorder import FrameRecorder
from sorter.runtime.controller import LineController
from sorter.runtime.replay import ReplayJob, run_replay
from sorter.runtime.resources import open_resources
from sorter.settings.line import LineSettings
from sorter.settings.service import RecordsSettings
from tests.service.service_process import wait_until

SETTINGS = LineSettings(mm_per_px=0.32, backend="onnxruntime")


def record_video(video_path, csv_path, recording_directory):
    with (
        open_resources(SETTINGS) as resources,
        create_csv(csv_path, BELT_COLUMNS) as writer,
        closing(FrameRecorder(RecordsSettings(), None, recording_directory)) as recorder,
    ):

        def write_record(record):
            writer.write_row(make_belt_row(record, 0))

        with closing(LineController(resources, on_record=write_record, recorder=recorder)) as controller:
            for frame in read_video_frames(video_path):
                controller.process_frame(frame, frame.host_s, FrameAction.PROCESS)
                controller.wait_for_grading()
                wait_until(lambda: len(recorder._backlog) < 20)  # A camera would limit the frame rate.


def test_replay_of_recording_reproduces_99_percent_of_results(shared_data, tmp_path):
    record_video(shared_data / "rendered/fast.mp4", tmp_path / "live.csv", tmp_path / "recording")
    comparison = BaselineComparison(tmp_path / "live.csv")
    fruit_count = run_replay(ReplayJob(tmp_path / "recording", lambda _: SETTINGS), comparison.add_row)["fruit"]
    changes = comparison.find_changes()
    print(f"{len(changes)} of {fruit_count} changed: {changes}")
    assert fruit_count > 700 and len(changes) <= 0.01 * fruit_count
