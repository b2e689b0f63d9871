"""Video decoding with FFmpeg, for files and streams."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import av
from av.container import InputContainer
from av.stream import Disposition

from sorter.capture.frame_converter import FrameConverter
from sorter.frame import FrameImage

_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")  # FFmpeg also decodes text files.
_KEY_PACKET_HISTORY_SIZE = 64  # More than a decoder buffers.


def find_video_stream(container: InputContainer) -> av.VideoStream | None:
    video = container.streams.best("video")
    if not isinstance(video, av.VideoStream) or not video.codec_context or video.codec_context.name in _TEXT_CODECS:
        return None
    return None if video.disposition & Disposition.attached_pic else video  # Cover art is not video.


class VideoDecoder:
    """Corruption propagates to the next keyframe, so those frames are dropped and counted in `lost_frame_count`."""

    def __init__(self, container: InputContainer, video: av.VideoStream) -> None:
        self.lost_frame_count = 0
        self.audio_position_s = 0.0  # The latest timestamp of any other track.
        self._container, self._video = container, video
        self._key_packet_pts: deque[int] = deque(maxlen=_KEY_PACKET_HISTORY_SIZE)

    def decode_images(self) -> Iterator[tuple[FrameImage, float]]:
        """Yield (image, timestamp_s). The timestamp is 0 if the frame has none."""
        video, converter = self._video, None
        for frame in self._decode_intact_frames():
            if not converter:  # A stream joined between keyframes has no aspect ratio until now.
                pixel_aspect = video.sample_aspect_ratio or video.codec_context.sample_aspect_ratio or 1
                converter = FrameConverter(frame, float(pixel_aspect))
            ticks = frame.dts if self._container.format.name == "avi" else frame.pts  # AVI has only decoding times.
            yield converter.convert_frame(frame), float((ticks or 0) * (video.time_base or 0))

    def _decode_intact_frames(self) -> Iterator[av.VideoFrame]:
        # Intra-refresh encoders send no keyframes, but refresh the image in strips between two key packets.
        pending_key_packets = 0
        for frame in self._decode_frames():
            if frame is None or frame.is_corrupt:
                pending_key_packets = 2
            elif frame.key_frame:
                pending_key_packets = 0
            elif pending_key_packets and frame.pts in self._key_packet_pts:
                pending_key_packets -= 1
            if frame is None or pending_key_packets:
                self.lost_frame_count += 1
            else:
                yield frame

    def _decode_frames(self) -> Iterator[av.VideoFrame | None]:
        """Yield None for a packet that fails to decode. Stop at a container error."""
        with suppress(av.FFmpegError):
            for packet in self._container.demux():
                if packet.stream is not self._video:
                    packet_time_s = float((packet.pts or 0) * (packet.time_base or 0))
                    self.audio_position_s = max(self.audio_position_s, packet_time_s)
                elif packet.size:  # An empty packet would flush the decoder.
                    if packet.is_keyframe and packet.pts is not None:
                        self._key_packet_pts.append(packet.pts)
                    try:
                        yield from self._video.decode(packet)
                    except av.FFmpegError:
                        yield None
        with suppress(av.FFmpegError):
            yield from self._video.decode(None)
