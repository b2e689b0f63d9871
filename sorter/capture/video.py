"""Reading of video files, with their own timestamps."""

import logging
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer

from sorter.capture.decoding import VideoDecoder, find_video_stream
from sorter.capture.photos import PHOTO_SUFFIXES, check_megapixel_limit
from sorter.errors import InputError
from sorter.frame import Frame

log = logging.getLogger(__name__)

_DEFAULT_FRAMES_PER_S = 30
_DURATION_TOLERANCE_S = 0.1  # The last audio packet starts slightly before the end of the file.
_MIN_JUMP_S, _MIN_JUMP_FRAMES = 1, 10  # A gap that exceeds both is a discontinuity, not a change of frame rate.


def read_video_frames(path: Path) -> Iterator[Frame]:
    """Yield every frame that decodes, in display orientation and with strictly increasing timestamps."""
    try:
        file = av.open(path)  # Unlike a string, a Path is never read as a protocol or an image sequence.
    except av.FFmpegError as error:
        raise _make_no_video_error(path) from error
    with file:
        try:
            yield from _decode_frames(path, file)
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{path}: its colours cannot be converted. Save it as ordinary H.264.") from error


def _decode_frames(path: Path, file: InputContainer) -> Iterator[Frame]:
    if not (video := find_video_stream(file)):
        raise _make_no_video_error(path)
    check_megapixel_limit(path, video.cctx.width, video.cctx.height)
    video.cctx.thread_type = "AUTO"
    decoder = VideoDecoder(file, video)
    interval_s = float(1 / (video.guessed_rate or video.average_rate or _DEFAULT_FRAMES_PER_S))
    count, time_s, has_warned = 0, -interval_s, False
    for image, timestamp_s in decoder.decode_images():
        if not count:
            shape, start_s = image.shape, timestamp_s
        if image.shape != shape:
            raise InputError(f"{path}: changes its image size at frame {count}. Split the file there.")
        step_s = timestamp_s - start_s - time_s
        is_jump = step_s > max(_MIN_JUMP_S, _MIN_JUMP_FRAMES * interval_s)
        if is_jump and not (has_warned or decoder.lost_frame_count):
            has_warned = True
            log.warning("%s: its time jumps by %.1f s at frame %d: fruit there may be miscounted", path, step_s, count)
        time_s = timestamp_s - start_s if step_s > 0 else time_s + interval_s
        yield Frame(count, time_s, image)
        count += 1
    if not count:
        raise _make_no_video_error(path)
    if count == 1 and path.suffix.lower() in PHOTO_SUFFIXES:
        raise InputError(f"{path}: is a single image. Give a video or a frame directory, or use `sorter measure`.")

    stated_count, interval_s = video.frames, float(1 / (video.average_rate or 1 / interval_s))
    if not stated_count:  # Some containers state only a duration, which is that of their longest track.
        stated_count = round((file.duration or 0) / av.time_base / interval_s)
        time_s = max(timestamp_s, time_s, decoder.audio_position_s)
    elif "mov" in file.format.name and video.duration and video.time_base:  # A trimmed clip counts hidden frames.
        stated_count = min(stated_count, round(video.duration * video.time_base / interval_s))
    # With a varying frame rate the count may be an estimate, so the duration must be too short as well.
    lost_count, min_count = decoder.lost_frame_count, stated_count - 2
    if count + lost_count < min_count and time_s < min_count * interval_s - _DURATION_TOLERANCE_S:
        log.warning("%s: cut short, or its header is wrong: %d of its %d frames decode", path, count, stated_count)
    elif lost_count:
        log.warning("%s: is partly damaged: %d frames are skipped, and their fruit may be missing", path, lost_count)


def _make_no_video_error(path: Path) -> InputError:
    return InputError(
        f"{path}: no frame decodes. Give a complete video (MP4, MOV, MKV, AVI), or a directory of frames. "
        "A truncated MP4 or MOV has no index."
    )
