"""Runs `sorter`, and saves for each fruit when its last frame was decoded and when its pulse was written to the port.

python -m benchmarks.instrumented OUTPUT.json ARGUMENTS...
"""

import json
import sys
import time
from pathlib import Path
from unittest.mock import patch

from sorter.cli import main
from sorter.cli.interpreter import configure_interpreter


def run_instrumented(output_path):
    import serial

    from sorter.actuation.schedule import Schedule
    from sorter.runtime.pipeline import SortingPipeline

    grade_fruit, poll_requests, write = SortingPipeline._grade_fruit, Schedule.poll_requests, serial.Serial.write
    decoded_s, written_s, unwritten_ids = {}, {}, []

    def record_frame_time(pipeline, result, *arguments):
        latency_origin_s = arguments[-1]
        decoded_s.update({fruit.id: latency_origin_s for fruit in result.fruit})
        return grade_fruit(pipeline, result, *arguments)

    def record_requests(schedule, now_s, max_count):
        messages = poll_requests(schedule, now_s, max_count)
        unwritten_ids[:] = [slot.command.fruit_id for slot in schedule._slots.values() if slot.sent_s == now_s]
        return messages

    def record_write_time(port, data):
        byte_count = write(port, data)
        while unwritten_ids:
            written_s.setdefault(unwritten_ids.pop(), time.monotonic())
        return byte_count

    with (
        patch.object(SortingPipeline, "_grade_fruit", record_frame_time),
        patch.object(Schedule, "poll_requests", record_requests),
        patch.object(serial.Serial, "write", record_write_time),
    ):
        main(sys.argv[2:], standalone_mode=False)
    output_path.write_text(json.dumps([(decoded_s[fruit_id], end_s) for fruit_id, end_s in written_s.items()]))


if __name__ == "__main__":
    configure_interpreter()  # It must run before the numerical libraries are imported.
    run_instrumented(Path(sys.argv[1]))
