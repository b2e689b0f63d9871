"""Baselines built from standard libraries, and decoding alone. Each prints its count as JSON.

python benchmarks/peers.py decode CLIP
python benchmarks/peers.py tracker CLIP MODEL.onnx  # needs the `trackers` package
python benchmarks/peers.py detector CLIP YOLO.onnx
"""

import json
import sys

import cv2
import numpy as np


def read_frames(clip):
    video = cv2.VideoCapture(clip)
    while (frame := video.read()[1]) is not None:
        yield frame


def run_decoding(clip):
    return {"frames": sum(1 for _ in read_frames(clip))}


def open_session(model, thread_count):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    return onnxruntime.InferenceSession(model, options)


def run_tracker_baseline(clip, model):
    """Threshold at half size, ByteTrack, and one classification and one measurement per fruit."""
    import supervision
    from trackers import ByteTrackTracker

    network, tracker = open_session(model, thread_count=1), ByteTrackTracker(frame_rate=60)
    zero_inputs = {tensor.name: np.zeros([1, *tensor.shape[1:]], np.float32) for tensor in network.get_inputs()}
    crop_size_px, kernel, results_by_id = zero_inputs["crops"].shape[1], np.ones((3, 3), np.uint8), {}
    for frame in read_frames(clip):
        half_size = cv2.resize(frame, None, fx=0.5, fy=0.5)
        mask = cv2.morphologyEx(cv2.inRange(half_size, (0, 0, 0), (110, 255, 255)), cv2.MORPH_OPEN, kernel)
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        rectangles = [cv2.boundingRect(contour) for contour in contours if cv2.contourArea(contour) > 200]
        boxes = 2.0 * np.reshape(rectangles, (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        tracked = tracker.update(supervision.Detections(boxes, confidence=np.ones(len(boxes))))
        for (left, top, right, bottom), track_id in zip(tracked.xyxy.astype(int), tracked.tracker_id, strict=True):
            if track_id >= 0 and track_id not in results_by_id and left + right > frame.shape[1]:
                patch = frame[top:bottom, left:right]
                crop = cv2.cvtColor(cv2.resize(patch, (crop_size_px, crop_size_px)), cv2.COLOR_BGR2RGB)
                scores = network.run(["probabilities"], zero_inputs | {"crops": crop[None]})[0]
                size = cv2.minAreaRect(cv2.findNonZero(cv2.inRange(patch, (0, 0, 0), (110, 255, 255))))[1]
                results_by_id[track_id] = (scores.argmax(), size)
    return {"fruit": len(results_by_id)}


def run_detector_baseline(clip, model):
    """Run only the network on every frame, with two threads. No boxes are decoded or tracked."""
    network, frame_count = open_session(model, thread_count=2), 0
    [model_input] = network.get_inputs()
    for frame in read_frames(clip):
        network.run(
            None, {model_input.name: cv2.dnn.blobFromImage(frame, 1 / 255, model_input.shape[:1:-1], swapRB=True)}
        )
        frame_count += 1
    return {"frames": frame_count}


if __name__ == "__main__":
    baselines = {"decode": run_decoding, "tracker": run_tracker_baseline, "detector": run_detector_baseline}
    print(json.dumps(baselines[sys.argv[1]](*sys.argv[2:])))
