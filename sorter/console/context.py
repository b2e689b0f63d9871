"""The dependencies of the API handlers."""

import threading
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from sorter.console.api_error import ApiError
from sorter.console.calibration_session import CalibrationSession
from sorter.console.live_responses import LiveResponses
from sorter.console.model_repository import ModelRepository
from sorter.console.recipe_repository import RecipeRepository
from sorter.console.record_cache import RecordCache
from sorter.console.sample_store import SampleStore
from sorter.console.settings_file import SettingsFile
from sorter.console.worker_process import WorkerProcess
from sorter.runtime.client import LineClient
from sorter.runtime.status import LineState
from sorter.simulator.feed import FeedSelector


class ConsoleContext:
    """Recipe versions, samples and taught models are stored in the line's records directory."""

    def __init__(self, line: LineClient, config_path: Path, feed: FeedSelector | None) -> None:
        assert line.store
        self.line, self.store, self.feed = line, line.store, feed
        directory = line.store.path.parent
        self.write_lock = threading.Lock()
        """Serializes changes to the line's files between concurrent requests."""
        self.worker_process = WorkerProcess()
        self.settings_file = SettingsFile(config_path)
        self.recipes = RecipeRepository(line, self.settings_file, directory / "recipes")
        self.samples = SampleStore(directory / "samples")
        self.record_cache = RecordCache(line, self.samples)
        self.models = ModelRepository(line, self.settings_file, self.samples, self.worker_process, directory / "models")
        self.calibration = CalibrationSession(line, self.settings_file, self.worker_process)
        self.live_responses = LiveResponses(line, line.store.path)

    def require_paused(self) -> None:
        if self.line.get_status().state is not LineState.PAUSED:
            raise ApiError("refused.sorting", 409)

    def close(self) -> None:
        self.record_cache.close()
        self.calibration.cancel()
        self.models.close()
        self.worker_process.close()


async def _get_context(request: Request) -> ConsoleContext:
    return request.app.state.context


ContextDependency = Annotated[ConsoleContext, Depends(_get_context)]
