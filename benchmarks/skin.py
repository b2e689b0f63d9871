"""Teach each lot and the lemons from their sound fruit, and score them. Usage: python -m benchmarks.skin DATA"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from sorter.capture.samples import read_sample
from sorter.classification.classifier import Classifier


def run_sorter(*arguments):
    """Return the wall time in seconds."""
    start_s = time.monotonic()
    subprocess.run([sys.executable, "-m", "sorter", *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - start_s


def measure_view_cost_ms(model_path, samples):
    with Classifier(model_path, "onnxruntime") as classifier:
        start_s = time.process_time()
        for sample in samples:
            classifier.classify_fruit([sample])
        return 1000 * (time.process_time() - start_s) / len(samples)


def score_lot(data, name, calibration, directory):
    model, table, samples = directory / "lot.onnx", directory / "fruit.csv", directory / name
    run_sorter("replay", data / f"lots/{name}-sound.mp4", "--calibration", calibration, "--crops", samples / name)
    print(f"{name}: taught in {run_sorter('teach', samples, '--out', model):.0f} s")
    run_sorter("replay", data / f"lots/{name}.mp4", "--calibration", calibration, "--model", model, "--csv", table)
    scorer = [sys.executable, data.parent / "score.py", table, data / f"lots/{name}.truth.json"]
    print(subprocess.check_output(scorer, text=True), end="")
    fruit = [read_sample(path) for path in (samples / name).iterdir()]
    for label, path in (("lot model", model), ("default model", None)):
        print(f"{label}: {median(measure_view_cost_ms(path, fruit) for _ in range(3)):.1f} ms per view")


def score_lemons(data, directory):
    model, table, scale = directory / "lemons.onnx", directory / "lemons.csv", ("--mm-per-px", 0.35)
    print(f"lemons: taught in {run_sorter('teach', data / 'lemons/teach', *scale, '--out', model):.0f} s")
    scores = []
    for state in ("sound", "blemished"):
        run_sorter("measure", data / "lemons/val" / state, *scale, "--model", model, "--csv", table)
        scores.append(np.array([float(row["blemish_pct"]) for row in csv.DictReader(table.read_text().splitlines())]))
    print(f"AUROC by blemish_pct: {(np.sign(np.subtract.outer(scores[1], scores[0])).mean() + 1) / 2:.3f}")


def main(data):
    with tempfile.TemporaryDirectory() as name:
        directory, target = Path(name), data / "rendered/target"
        calibration = directory / "calibration.yaml"
        run_sorter("calibrate", *sorted(target.glob("view*.jpg")), "--belt", target / "belt.jpg", "--out", calibration)
        for lot_name in ("Medjool", "Sugaey"):
            score_lot(data, lot_name, calibration, directory)
        score_lemons(data, directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
