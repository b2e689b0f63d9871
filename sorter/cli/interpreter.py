"""Settings of the interpreter and the libraries, for every command."""

import atexit
import gc
import os

# Each library reads its variable when it is imported.
_LIBRARY_ENVIRONMENT = {
    "OPENCV_LOG_LEVEL": "OFF",  # Its errors would duplicate ours.
    "OPENCV_FFMPEG_LOGLEVEL": "-8",
    "OPENBLAS_NUM_THREADS": "1",  # More threads only busy-wait, on matrices this small.
    "ORT_DISABLE_TELEMETRY": "1",
    "PYDANTIC_DISABLE_PLUGINS": "1",  # Looking for them reads every installed package's metadata.
}


def configure_interpreter() -> None:
    for name, value in _LIBRARY_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # The pipeline creates few reference cycles, and a full collection stalls the line for several frames.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
