"""Network streams."""

import av

from sorter.capture.controls import CameraControl, CameraError
from sorter.capture.decoding import VideoDecoder, find_video_stream
from sorter.frame import FrameImage
from sorter.settings.camera import CameraSettings

_FFMPEG_OPTIONS = {
    "analyzeduration": "1",  # FFmpeg would otherwise buffer the first seconds of a stream.
    "probesize": "32768",
    "rtsp_flags": "prefer_tcp",  # A lost datagram corrupts every frame up to the next keyframe.
}
_FORMATS_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe")  # FFmpeg synthesizes timestamps for these.


class StreamCamera:
    def __init__(self, settings: CameraSettings) -> None:
        self.controls: dict[str, CameraControl] = {}
        try:
            container = av.open(settings.source, container_options=_FFMPEG_OPTIONS)
        except av.FFmpegError as error:  # Its full message includes the URL, with the password.
            raise CameraError(f"cannot be opened ({error.strerror}).", "Check the cable and camera.source.") from error
        if not (video := find_video_stream(container)):
            raise CameraError("sends no video.", "Check camera.source.")
        video.cctx.thread_count = 1  # Each additional decoding thread adds one frame of latency.
        self._images = VideoDecoder(container, video).decode_images()
        self._has_timestamps = container.format.name not in _FORMATS_WITHOUT_TIMESTAMPS

    def read_image(self) -> tuple[FrameImage, float]:
        image, timestamp_s = next(self._images, (None, 0))
        if image is None:
            raise CameraError("stopped sending.", "Check the cable or the stream.")
        return image, timestamp_s if self._has_timestamps else 0
