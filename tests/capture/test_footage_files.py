"""Reading of videos, frame directories and recordings."""

import gc
import shutil
import struct
import subprocess
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from sorter.capture.image_validator import ImageFault, ImageValidator
from sorter.capture.photos import read_directory_frames, read_photo
from sorter.capture.recording import EncodedFrame, FrameAction, LosslessCrop, RecordingWriter, read_recorded_frames
from sorter.capture.video import read_video_frames
from sorter.errors import InputError
from sorter.frame import Frame
from tests.records.factories import make_record


def run_ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", *map(str, arguments)], check=True)


def encode_video(path, *options, duration_s=1):
    run_ffmpeg(
        "-f", "lavfi", "-i", f"testsrc=size=96x64:rate=20:duration={duration_s}", "-pix_fmt", "yuv420p", *options, path
    )
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate_keeps_timestamps(tmp_path, caplog, suffix):
    video = encode_video(tmp_path / f"a{suffix}", "-vf", "select='not(between(n,5,11))'", "-vsync", "vfr")
    times_s = [frame.host_s for frame in read_video_frames(video)]
    assert times_s == pytest.approx([i / 20 for i in range(20) if not 5 <= i <= 11], abs=1e-3)
    assert not caplog.text


def test_truncated_video_is_read_with_a_warning(tmp_path, caplog):
    video = encode_video(tmp_path / "a.mp4", "-movflags", "faststart", "-g", 1, duration_s=3)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert 20 < len(list(read_video_frames(video))) < 40
    assert "of its 60 frames" in caplog.text


ROTATIONS_AND_FLIPS = [matrix for x in (1, -1) for y in (1, -1) for matrix in ((x, 0, 0, y), (0, x, y, 0))]


@pytest.mark.parametrize("matrix", [*ROTATIONS_AND_FLIPS, (0, 0, 0, 0)], ids=str)
def test_display_matrix_is_applied_as_in_ffmpeg(tmp_path, matrix):
    video = encode_video(tmp_path / "vidéo 1.mp4")
    identity, transformed = (
        struct.pack(">2i4x2i", *(value << 16 for value in entries)) for entries in ((1, 0, 0, 1), matrix)
    )
    # Patch the track's matrix directly, because FFmpeg's options for it differ between versions.
    before, _, after = video.read_bytes().rpartition(identity)
    video.write_bytes(before + transformed + after)
    run_ffmpeg("-i", video, "-frames:v", 1, tmp_path / "expected.png")
    actual, expected = next(read_video_frames(video)).bgr_image, read_photo(tmp_path / "expected.png")
    assert actual.shape == expected.shape == ((96, 64, 3) if matrix[1] else (64, 96, 3))
    assert cv2.absdiff(actual, expected).mean() < 8


@pytest.mark.parametrize("transfer_curve", ["arib-std-b67", "smpte2084"])
def test_hdr_is_converted_to_sdr(tmp_path, transfer_curve):
    colors = np.array([[[40, 80, 150], [30, 40, 70]], [[160, 90, 30], [220, 220, 220]]], np.uint8)
    cv2.imwrite(str(tmp_path / "a.png"), colors.repeat(32, 0).repeat(32, 1))
    video_filter = (
        f"format=gbrp,zscale=tin=bt709:pin=bt709:t={transfer_curve}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    )
    tags = ("-color_trc", transfer_curve, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    run_ffmpeg(
        "-loop", 1, "-i", tmp_path / "a.png", "-frames:v", 2, "-vf", video_filter, *tags, "-qp", 0, tmp_path / "a.mkv"
    )
    assert cv2.absdiff(next(read_video_frames(tmp_path / "a.mkv")).bgr_image[16::32, 16::32], colors).max() <= 16


def test_interlacing_does_not_elongate_moving_objects(tmp_path):
    for number in range(8):
        image = cv2.circle(np.zeros((64, 160, 3), np.uint8), (20 + 12 * number, 32), 15, (255,) * 3, cv2.FILLED)
        cv2.imwrite(str(tmp_path / f"{number}.png"), image)
    interlace_options = (
        "-vf",
        "tinterlace=interleave_top,setfield=tff",
        "-flags",
        "+ildct+ilme",
        "-pix_fmt",
        "yuv420p",
    )
    run_ffmpeg("-i", tmp_path / "%d.png", *interlace_options, "-c:v", "libx264", tmp_path / "a.mts")
    boxes = [
        cv2.boundingRect(np.uint8(frame.bgr_image[..., 1] > 128)) for frame in read_video_frames(tmp_path / "a.mts")
    ]
    assert np.array(boxes)[:, 2:] == pytest.approx(np.full((4, 2), 31), abs=2)


def test_trimmed_clip_gives_no_truncation_warning(tmp_path, caplog):
    run_ffmpeg("-ss", 0.8, "-i", encode_video(tmp_path / "a.mp4", duration_s=2), "-c", "copy", tmp_path / "b.mov")
    assert len(list(read_video_frames(tmp_path / "b.mov"))) == 24
    assert not caplog.text


def test_timestamp_jump_logs_a_warning(tmp_path, caplog):
    video = encode_video(tmp_path / "a.mkv", "-vf", "setpts='PTS+gte(N,10)*60/TB'", "-vsync", "vfr")
    assert len(list(read_video_frames(video))) == 20
    assert "jumps by 60" in caplog.text and "at frame 10" in caplog.text


def test_abandoned_video_leaks_no_threads(tmp_path):
    video, task_directory = encode_video(tmp_path / "a.mp4", duration_s=3), Path("/proc/self/task")
    gc.disable()  # The running line rarely collects garbage.
    try:
        before = set(task_directory.iterdir())
        for _ in range(5):
            next(read_video_frames(video))
        assert len(set(task_directory.iterdir()) - before) < 5  # The most recent threads may still be exiting.
    finally:
        gc.enable()


def test_damaged_tiff_raises_input_error(tmp_path):
    noise, path = np.random.default_rng(0).integers(0, 255, (99, 99, 3), np.uint8), tmp_path / "a.tif"
    Image.fromarray(noise).save(path, compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[:200] + b"\xff" * 700 + path.read_bytes()[900:])
    with pytest.raises(InputError, match=r"a\.tif: cannot be read, because it is damaged"):
        read_photo(path)


@pytest.mark.parametrize(
    ("matrix", "color_range", "pixel_format"),
    [
        ("bt470bg", "tv", "yuv420p"),
        ("bt709", "tv", "yuv420p"),
        ("bt709", "pc", "yuv420p"),
        ("bt470bg", "pc", "yuvj420p"),
        ("bt2020nc", "tv", "yuv420p"),
        ("bt709", "tv", "yuv422p"),
        ("bt709", "tv", "yuv420p10le"),
    ],
)
def test_colors_are_recovered_from_each_pixel_format(tmp_path, matrix, color_range, pixel_format):
    colors = np.array([[[40, 80, 150], [200, 60, 20]], [[30, 190, 90], [235, 235, 235]]], np.uint8)
    cv2.imwrite(str(tmp_path / "a.png"), colors.repeat(32, 0).repeat(32, 1))
    video_filter = f"scale=out_color_matrix={matrix.removesuffix('nc')}:out_range={color_range},format={pixel_format}"
    tags = ("-colorspace", matrix, "-color_range", color_range)
    run_ffmpeg(
        "-loop", 1, "-i", tmp_path / "a.png", "-frames:v", 2, "-vf", video_filter, *tags, "-qp", 0, tmp_path / "a.mkv"
    )
    assert cv2.absdiff(next(read_video_frames(tmp_path / "a.mkv")).bgr_image[16::32, 16::32], colors).max() <= 3


def test_planar_window_equals_slice_of_full_image(tmp_path):
    video = encode_video(tmp_path / "a.mkv", "-s", "95x63", "-c:v", "ffv1")
    frame, rng = next(read_video_frames(video)), np.random.default_rng(0)
    assert frame.image.shape == frame.bgr_image.shape == (63, 95, 3)
    for top, left, height, width in rng.integers((0, 0, 1, 1), (63, 95, 70, 100), (200, 4)).tolist():
        window = (slice(top, top + height), slice(left, left + width))
        assert np.array_equal(frame.image[window], frame.bgr_image[window])


@pytest.mark.parametrize(
    ("x264_params", "filler"),
    [*product(["keyint=1", "keyint=10"], [b"\0", b"\xff"]), ("keyint=10:intra-refresh=1", b"\0")],
)
def test_corrupt_frames_are_skipped(tmp_path, caplog, x264_params, filler):
    video = encode_video(
        tmp_path / "a.mp4", "-movflags", "faststart", "-x264-params", x264_params, "-bf", 0, duration_s=3
    )
    content, expected_images = video.read_bytes(), {frame.host_s: frame.bgr_image for frame in read_video_frames(video)}
    video.write_bytes(content[: len(content) // 2] + filler * 2000 + content[len(content) // 2 + 2000 :])
    frames = list(read_video_frames(video))
    assert 30 < len(frames) < 60 and frames[-1].host_s == pytest.approx(2.95)
    assert all(np.array_equal(frame.bgr_image, expected_images[frame.host_s]) for frame in frames)
    assert "partly damaged" in caplog.text


def test_unsupported_colorspace_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="colours cannot be converted"):
        list(read_video_frames(encode_video(tmp_path / "a.mkv", "-pix_fmt", "yuv422p", "-colorspace", "ycgco")))


def test_anamorphic_pixels_are_made_square(tmp_path):
    square, anamorphic = (
        encode_video(tmp_path / "a.mp4"),
        encode_video(tmp_path / "b.mp4", "-vf", "scale=72:64,setsar=4/3"),
    )
    blurred = [cv2.blur(next(read_video_frames(video)).bgr_image, (5, 5)) for video in (square, anamorphic)]
    assert cv2.absdiff(*blurred).mean() < 5


@pytest.mark.parametrize(
    ("name", "options"), [("a.avi", ("-c:v", "libx264")), ("a.h264", ()), ("a.mkv", ("-output_ts_offset", 5))]
)
def test_timestamps_are_uniform_and_start_at_zero(tmp_path, caplog, name, options):
    times_s = [frame.host_s for frame in read_video_frames(encode_video(tmp_path / name, *options))]
    assert times_s == pytest.approx(np.arange(20) / 20, abs=1e-3)
    assert not caplog.text


def test_size_change_raises_input_error(tmp_path):
    segments = [encode_video(tmp_path / f"{size}.ts", "-s", size).read_bytes() for size in ("96x64", "48x32")]
    (tmp_path / "a.ts").write_bytes(b"".join(segments))
    with pytest.raises(InputError, match="changes its image size at frame"):
        list(read_video_frames(tmp_path / "a.ts"))


def test_longer_audio_track_gives_no_truncation_warning(tmp_path, caplog):
    run_ffmpeg(
        "-i",
        encode_video(tmp_path / "a.mp4"),
        "-f",
        "lavfi",
        "-i",
        "sine=duration=3",
        "-c:v",
        "copy",
        tmp_path / "b.mkv",
    )
    assert len(list(read_video_frames(tmp_path / "b.mkv"))) == 20
    assert not caplog.text


@pytest.mark.parametrize("name", ["notes.mp4", "notes.txt", "empty.mp4", "sound.mp4", "song.mp4"])
def test_non_video_file_raises_input_error(tmp_path, name):
    (tmp_path / name).write_text("notes\n" * 999 * name.startswith("notes"))
    if name == "sound.mp4":
        run_ffmpeg("-y", "-f", "lavfi", "-i", "sine=duration=1", tmp_path / name)
    if name == "song.mp4":
        cover_options = ("-i", encode_video(tmp_path / "a.jpg", "-frames:v", 1, "-pix_fmt", "yuvj420p"), "-c:v", "copy")
        run_ffmpeg(
            "-y",
            "-f",
            "lavfi",
            "-i",
            "sine=duration=1",
            *cover_options,
            "-disposition:v",
            "attached_pic",
            tmp_path / name,
        )
    with pytest.raises(InputError, match="no frame decodes"):
        list(read_video_frames(tmp_path / name))


def test_directory_is_read_in_natural_order_ignoring_other_files(tmp_path):
    (directory := tmp_path / "récolte تمر").mkdir()
    for number in (10, 2, 1):
        (directory / f"frame{number}.PNG").write_bytes(cv2.imencode(".png", np.full((20, 30), number, np.uint8))[1])
    for name in ("._frame1.PNG", "notes.txt"):
        (directory / name).write_text("not an image")
    frames = read_directory_frames(directory, 10)
    assert [(frame.host_s, frame.bgr_image[0, 0, 2]) for frame in frames] == [(0, 1), (0.1, 2), (0.2, 10)]
    (directory / "frame11.png").write_bytes(cv2.imencode(".png", np.zeros((20, 31), np.uint8))[1])
    with pytest.raises(InputError, match=r"frame11\.png: is 31×20"):
        list(read_directory_frames(directory, 10))


@pytest.mark.parametrize("name", ["windows.pngs", "windows.csv"])
def test_crops_are_lossless_and_a_truncated_crop_drops_no_frame(tmp_path, name):
    image, writer = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8), RecordingWriter(tmp_path)
    for frame in (Frame(0, 7.1, image), Frame(1, 7.2, image)):
        writer.write_frame(EncodedFrame.from_frame(frame, 7, FrameAction.PROCESS, {}))
        writer.write_crop(LosslessCrop.from_frame(frame, 7, make_record(1).fruit.measurement))
    writer.close()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-2])
    crops = [frame.bgr_image[14:26, 4:16] for frame, *_ in read_recorded_frames(tmp_path)]
    assert [np.array_equal(crop, image[14:26, 4:16]) for crop in crops] == [True, False]


@pytest.mark.parametrize("name", ["frames.mjpeg", "frames.csv"])
@pytest.mark.parametrize("filler", [b"", b"\0"], ids=["cut", "zeroed"])
def test_truncated_recording_is_readable_up_to_the_damage(tmp_path, caplog, name, filler):
    rng, writer, settings = np.random.default_rng(0), RecordingWriter(tmp_path), {"line.yaml": b"{}"}
    for i in range(20):
        frame = Frame(i, 50 + i * 0.0333, rng.integers(0, 255, (32, 32, 3), np.uint8), 1.5 * i)
        writer.write_frame(EncodedFrame.from_frame(frame, 50, FrameAction.PROCESS, settings))
    writer.close()
    content = (tmp_path / name).read_bytes()
    for kept_fraction in rng.uniform(0.3, 0.95, 20):
        kept_bytes = int(kept_fraction * len(content))
        (tmp_path / name).write_bytes(content[:kept_bytes] + filler * (len(content) - kept_bytes))
        frames = [frame for frame, *_ in read_recorded_frames(tmp_path)]
        assert 20 * kept_fraction - 2 < len(frames) <= 20 * kept_fraction + 1
        assert (frames[-1].host_s, frames[-1].encoder_mm) == pytest.approx(
            [0.0333 * frames[-1].index, 1.5 * frames[-1].index]
        )
    assert "cut short" in caplog.text


def test_validator_detects_black_and_resized_images_but_accepts_fruit_on_black_belt():
    validator, rng = ImageValidator(None), np.random.default_rng(0)
    dark_images = [rng.integers(0, 8, (720, 1280, 3), np.uint8) for _ in range(2)]
    assert validator.detect_fault(Frame(0, 0, dark_images[0])) is ImageFault.BLACK
    assert (
        validator.detect_fault(Frame(1, 0.1, cv2.circle(dark_images[1], (60, 45), 12, (40, 90, 150), cv2.FILLED)))
        is None
    )
    assert validator.detect_fault(Frame(2, 0.2, dark_images[1][:480])) is ImageFault.RESIZED
