"""Teaching a model from the samples, and switching between the available models."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sorter.capture.samples import read_sample
from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.console.api_error import ApiError, serialize_error
from sorter.console.sample_store import SampleStore
from sorter.console.settings_file import SettingsFile
from sorter.console.worker_process import NICENESS, WorkerProcess
from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.learning.training.metrics import compute_classification_metrics
from sorter.runtime.client import LineClient

TARGET_SAMPLE_COUNT = 20  # Per class. A model of one class requires it.
_SCORES_FORMAT_VERSION = 1


class ModelRepository:
    """`teaching_progress["step"]` is `idle`, `teaching`, and finally `done` or `failed`."""

    def __init__(
        self,
        line: LineClient,
        settings_file: SettingsFile,
        samples: SampleStore,
        worker_process: WorkerProcess,
        directory: Path,
    ) -> None:
        self.teaching_progress: dict[str, Any] = {"step": "idle"}
        self._line, self._settings_file, self._samples = line, settings_file, samples
        self._worker_process, self._directory = worker_process, directory
        self._teach_process: subprocess.Popen[str] | None = None

    @property
    def active_path(self) -> Path:
        return self._line.resources.settings.model or get_shipped_model_path()

    def list_models(self) -> dict[str, Path]:
        """Return the taught models, and those that they replaced. Each `.earlier` file holds the path of one."""
        replaced = [Path(path.read_text(encoding="utf-8")) for path in self._directory.glob("*.earlier")]
        taught = sorted((path.with_suffix(".onnx") for path in self._directory.glob("*.json")), reverse=True)
        return {path.stem: path for path in (*taught, *replaced, self.active_path) if path.is_file()}

    def read_scores(self, name: str) -> dict[str, Any]:
        """Return an empty dictionary for a model that was not taught in the console."""
        with suppress(OSError, ValueError):
            return json.loads((self._directory / f"{name}.json").read_bytes())
        return {}

    def start_teaching(self) -> None:
        if self.teaching_progress["step"] == "teaching":
            raise ApiError("refused.busy", 409)
        sample_counts = [len(paths) for paths in self._samples.list_by_class().values()]
        if len(sample_counts) < 2 and sum(sample_counts) < TARGET_SAMPLE_COUNT:
            raise ApiError("refused.few_classes", 409)
        self._directory.mkdir(exist_ok=True)
        model_path = self._directory / time.strftime("taught-%Y%m%d-%H%M%S.onnx")
        arguments = ["teach", str(self._samples.directory.absolute()), "--out", str(model_path), "--json"]
        command = ["nice", f"-n{NICENESS}", sys.executable, "-m", "sorter", *arguments]
        self._teach_process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.teaching_progress = {"step": "teaching"}
        wait_for_model = partial(self._wait_for_teaching, self._teach_process, model_path)
        threading.Thread(target=wait_for_model, name="teaching", daemon=True).start()

    def activate_model(self, name: str) -> None:
        """Use the model from the next fruit on, and save the choice in the settings file."""
        if not (path := self.list_models().get(name)):
            raise ApiError("refused.gone", 404)
        if not self.read_scores((previous_path := self.active_path).stem):
            self._directory.mkdir(exist_ok=True)
            with write_atomically(self._directory / f"{previous_path.stem}.earlier") as temporary_path:
                temporary_path.write_text(str(previous_path.absolute()), encoding="utf-8")
        model_setting = None if path == get_shipped_model_path() else self._settings_file.format_path(path)
        with self._settings_file.update_settings({"model": model_setting}) as settings:
            self._line.load_recipe_and_model(model=settings.model or path)

    def close(self) -> None:
        if self._teach_process:
            self._teach_process.terminate()

    def _wait_for_teaching(self, process: subprocess.Popen[str], model_path: Path) -> None:
        stdout, stderr = process.communicate()
        try:
            if process.returncode:
                message = stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
                raise InputError(message or str(ApiError("refused.worker")))
            previous_path, sample_paths = self.active_path, self._samples.list_by_class()
            scores = json.loads(stdout) | {
                "format": _SCORES_FORMAT_VERSION,
                "taught_unix_s": time.time(),
                "before": previous_path.stem,
                "before_accuracy": self._worker_process.run_job(_compute_accuracy, previous_path, sample_paths),
            }
            with write_atomically(model_path.with_suffix(".json")) as temporary_path:
                temporary_path.write_text(json.dumps(scores), encoding="utf-8")
            self.teaching_progress = {"step": "done", "model": model_path.stem}
        except (InputError, OSError) as error:
            self.teaching_progress = {"step": "failed", **serialize_error(InputError(str(error)))}


def _compute_accuracy(model_path: Path, paths_by_class: dict[str, list[Path]]) -> float:
    """Return balanced accuracy, like `left_out_accuracy`. Samples of a class that the model lacks count as errors."""
    classes = tuple(paths_by_class)
    samples = [(name, sample) for name in classes for path in paths_by_class[name] if (sample := read_sample(path))]
    if not samples:
        raise ApiError("refused.few_classes")
    with Classifier(model_path, "onnxruntime") as classifier:
        varieties = [prediction.variety for prediction in classifier.classify_fruit([sample for _, sample in samples])]
    true_indices = np.array([classes.index(name) for name, _ in samples])
    predicted_indices = np.array([classes.index(name) if name in classes else -1 for name in varieties])
    return compute_classification_metrics(classes, true_indices, predicted_indices).balanced_accuracy
