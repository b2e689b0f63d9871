"""Command-line tests with real-world file variants and invalid input."""

import csv
import json
import os
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from sorter.capture.photos import list_photos
from sorter.capture.samples import read_sample
from sorter.simulator.layout import GroundTruthFruit
from tests.synthetic_video import SyntheticVideo, generate_date_sprites, make_layout

SCALE_OPTION = ("--mm-per-px", 0.41)


@pytest.fixture(scope="module")
def fruit_image():
    sprite = next(generate_date_sprites(np.random.default_rng(4)))
    return SyntheticVideo([GroundTruthFruit(sprite, 60, 20, 1, np.exp(0.5j))], np.zeros(1)).renderer.render_image(0.0)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    video = SyntheticVideo(make_layout(0, (260, 500), lane_count=2, lane_width_mm=90), np.arange(0, 700, 15.0))
    path = tmp_path_factory.mktemp("clip") / "حزام été 1.AVI"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 50, (800, 448))
    for frame in video.generate_frames():
        writer.write(frame.bgr_image)
    writer.release()
    return SimpleNamespace(path=path, fruit_count=len(video.ground_truth_fruit))


def test_all_photo_formats_give_equal_measurements(sorter, tmp_path, fruit_image):
    photo = Image.fromarray(fruit_image[..., ::-1])
    for name in ("a clean.png", "b.BMP", "تمر.TIF"):
        photo.save(tmp_path / name)
    photo.save(tmp_path / "datte séchée.webp", lossless=True)
    photo.convert("CMYK").save(tmp_path / "print.jpeg", quality=98)
    photo.convert("L").save(tmp_path / "grey.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "=phone.JPG", quality=98, exif=exif)
    cv2.imwrite(str(tmp_path / "16-bit.tiff"), fruit_image.astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "16-bit grey.png"), np.asarray(photo.convert("L"), np.uint16) * 257)
    is_opaque = fruit_image[..., :1] < 120
    noise = np.random.default_rng(0).integers(0, 255, fruit_image.shape, np.uint8)
    cv2.imwrite(
        str(tmp_path / "cut out.png"), np.dstack([np.where(is_opaque, fruit_image, noise), is_opaque * np.uint8(255)])
    )
    for system_file in ("Thumbs.db", "._a clean.png", ".DS_Store"):
        (tmp_path / system_file).write_bytes(b"\0\5\26\7")

    rows = list(csv.DictReader(sorter("measure", tmp_path, *SCALE_OPTION).stdout.splitlines()))
    assert len(rows) == 10
    for column, tolerance in (("x_px", 0.5), ("y_px", 0.5), ("length_mm", 0.4), ("diameter_mm", 0.4)):
        assert [float(row[column]) for row in rows] == pytest.approx([float(rows[1][column])] * 10, abs=tolerance)


def test_init_settings_work_unchanged(sorter, tmp_path, clip):
    sorter("init", tmp_path / "my line")
    result = json.loads(sorter("replay", clip.path, "--config", tmp_path / "my line" / "line.yaml", "--json").stdout)
    assert result["fruit"] == clip.fruit_count
    assert "exists already" in sorter("init", tmp_path / "my line", status=2).stderr


def test_replay_is_deterministic_and_has_no_sizes_without_scale(sorter, tmp_path, clip):
    for name in ("a.csv", "b.csv"):
        sorter("replay", clip.path, "--csv", tmp_path / name, "--video", tmp_path / "annotated.mp4")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()
    assert [row["length_mm"] for row in rows] == [""] * clip.fruit_count
    assert cv2.VideoCapture(str(tmp_path / "annotated.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 47


def test_replay_crops_keep_their_sizes(sorter, tmp_path, clip):
    sorter("replay", clip.path, *SCALE_OPTION, "--crops", tmp_path / "crops", "--csv", tmp_path / "rows.csv")
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    saved = [read_sample(path).size.length_mm for path in sorted((tmp_path / "crops").iterdir())]
    assert saved == pytest.approx([float(row["length_mm"]) for row in rows], abs=0.01)
    assert len(saved) == clip.fruit_count
    assert "not empty" in sorter("replay", clip.path, "--crops", tmp_path / "crops", status=2).stderr


def test_non_utf8_names_are_read_and_heic_is_reported(sorter, tmp_path, fruit_image, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    for name in (os.fsdecode("séchée.png".encode("cp1252")), "saved.jfif"):
        Image.fromarray(fruit_image[..., ::-1]).save(tmp_path / name)
    (tmp_path / "IMG_1.HEIC").write_bytes(b"ftypheic")
    result = sorter("measure", tmp_path, *SCALE_OPTION)
    assert len(result.stdout.splitlines()) == 1 + 2
    assert "1 skipped, such as IMG_1.HEIC" in result.stderr


def encode_tiff(dtype):
    return cv2.imencode(".tif", np.zeros((64, 64), dtype))[1].tobytes()


def make_png_header(side_px):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side_px, side_px, 8, 2, 0, 0, 0), b"IDAT"]
    encoded_chunks = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(encoded_chunks)


@pytest.mark.parametrize(
    ("command", "name", "content", "message"),
    [
        ("measure", "empty.jpg", b"", "not an image"),
        ("measure", "page.jpg", b"<html>", "not an image"),
        ("measure", "half.jpg", lambda jpeg: jpeg[: len(jpeg) // 2], "truncated"),
        ("measure", "half.tif", encode_tiff(np.uint8)[:40], "damaged"),
        ("measure", "float.tif", encode_tiff(np.float32), "floating-point"),
        ("measure", "huge.png", make_png_header(10_000), "80 megapixels"),
        ("measure", "larger.png", make_png_header(60_000), "80 megapixels"),
        ("replay", "empty.mp4", b"", "no frame decodes"),
        ("replay", "page.mp4", b"<html>" * 100, "no frame decodes"),
        ("replay", "notes.txt", b"Dates for Monday.\n" * 500, "no frame decodes"),
        ("replay", "one.jpg", lambda jpeg: jpeg, "single image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_gives_one_error_and_keeps_existing_output(
    sorter, tmp_path, fruit_image, command, name, content, message
):
    (tmp_path / name).write_bytes(
        content(cv2.imencode(".jpg", fruit_image)[1].tobytes()) if callable(content) else content
    )
    (tmp_path / "rows.csv").write_text("previous content")
    result = sorter(command, tmp_path / name, *SCALE_OPTION, "--csv", tmp_path / "rows.csv", status=2)
    [error_line] = [line for line in result.stderr.splitlines() if not line.startswith("INFO")]
    assert name in error_line and message in error_line
    assert (tmp_path / "rows.csv").read_text() == "previous content"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--roi", "0,400,800,100"], "outside the 800×448 image"),
        (["--roi", "1,2,3"], "X,Y,WIDTH,HEIGHT"),
        (["--mm-per-px", "nan"], "not a number"),
        (["--calibration", "calibration/simulated-camera.yaml"], "1280×720"),
        (["--model", "README.md"], "not a model"),
    ],
)
def test_invalid_option_is_reported(sorter, clip, arguments, message):
    assert message in sorter("replay", clip.path, *arguments, status=2).stderr


def test_misspelled_variety_in_weights_gets_a_suggestion(sorter, tmp_path, clip):
    (weights := tmp_path / "weights.yaml").write_text("format: 1\nvarieties_g_cm3: {Medjoul: 1, nabtat ali: 1}")
    stderr = sorter("replay", clip.path, *SCALE_OPTION, "--weights", weights).stderr
    assert "Did you mean 'Medjool'?" in stderr and "nabtat" not in stderr


def test_missing_file_gives_one_error_line(sorter, tmp_path):
    [error_line] = sorter("replay", tmp_path / "monday.mp4", status=2).stderr.splitlines()
    assert "monday.mp4' does not exist" in error_line


def test_input_video_is_not_overwritten_by_output(sorter, clip):
    assert "already reads" in sorter("replay", clip.path, "--video", clip.path, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["init", "{file}/line"], "Not a directory"),
        (["draw", "{file}/photos"], "Not a directory"),
        (["simulate", "{file}/trial"], "Not a directory"),
        (["target", "--out", "x" * 300 + ".pdf"], "File name too long"),
        (["replay", "README.md", "--csv", "{file}"], "a file of another kind"),
        (["measure", "--csv", "{file}", "docs"], "a file of another kind"),
        (["teach", "docs", "--out", "{file}"], "a file of another kind"),
        (["evaluate", "docs", "--html", "{file}"], "a file of another kind"),
        (["demo", "--video", "{file}"], "a file of another kind"),
        (["demo", "--video", "{file}.gif"], "must end in .mp4"),
        (["report", "{file}", "--html", "{file}"], "a file of another kind"),
        (["report", "{file}", "--list", "--csv", "{file}.csv"], "only lists"),
    ],
)
def test_invalid_output_path_is_rejected_before_processing(sorter, tmp_path, arguments, message):
    (file := tmp_path / "line.yaml").write_text("mm_per_px: 1")
    stderr = sorter(*(argument.format(file=file) for argument in arguments), status=2).stderr
    assert message in stderr and "Sorting" not in stderr
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "mm_per_px: 1")]


def test_replaced_file_keeps_its_permissions(sorter, tmp_path):
    (pdf := tmp_path / "target.pdf").touch(0o600)
    sorter("target", "--out", pdf)
    assert (pdf.stat().st_mode & 0o777, pdf.read_bytes()[:4]) == (0o600, b"%PDF")


def test_symlinked_directories_are_read_once(tmp_path):
    for name in "photos/monday", "elsewhere":
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "1.jpg").touch()
    for link, target in ("tuesday", "elsewhere"), ("newest", "photos/monday"), ("monday/up", "photos"):
        (tmp_path / "photos" / link).symlink_to(tmp_path / target)
    assert [photo.parent.name for photo in list_photos([tmp_path / "photos"])] == ["monday", "tuesday"]
