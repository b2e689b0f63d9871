import cv2
import numpy as np
import pytest

from sorter.errors import InputError
from sorter.learning.detector.evaluation import compute_metrics, match_boxes
from sorter.learning.detector.yolo import read_split

LABELS = "0 0.5 0.5 0.2 0.4\n1 0.1 0.1 0.3 0.1 0.2 0.6\n"
EXPECTED_BOXES_PX = [[80, 30, 120, 70], [20, 10, 60, 60]]


def write_dataset(root, content, layout="{kind}/val"):
    images, labels = (root / layout.format(kind=kind) for kind in ("images", "labels"))
    images.mkdir(parents=True), labels.mkdir(parents=True)
    cv2.imwrite(str(images / "a.b.png"), np.zeros((100, 200, 3), np.uint8))
    (labels / "a.b.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read_boxes(dataset):
    [image] = read_split(dataset, "val")
    return image.get_boxes_px(200, 100).round(6).tolist()


@pytest.mark.parametrize(
    "content",
    [
        LABELS,
        LABELS.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LABELS.encode("utf-16"),
        LABELS.replace(" ", " \t").strip(),
    ],
    ids=["plain", "Windows", "UTF-16", "tabs"],
)
def test_boxes_and_polygons_are_read_in_any_encoding(tmp_path, content):
    assert read_boxes(write_dataset(tmp_path, content)) == EXPECTED_BOXES_PX


@pytest.mark.parametrize(
    ("layout", "description"),
    [
        ("valid/{kind}", None),
        ("valid/{kind}", "train: ../train/images\nval: ../valid/images\nnc: 1\nroboflow: {version: 2}"),
        ("set/{kind}/test", "path: set\nval: [images/test]\nnames: {0: nut}"),
        ("{kind}/val", "path: /content/datasets/nuts\nval: images\\val\ntest:"),
    ],
)
def test_common_layouts_are_found(tmp_path, layout, description):
    write_dataset(tmp_path, LABELS, layout)
    if description:
        (tmp_path / "data.yaml").write_text(description)
        assert read_boxes(tmp_path / "data.yaml") == EXPECTED_BOXES_PX
    assert read_boxes(tmp_path) == EXPECTED_BOXES_PX


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0,5 0,5 0,2 0,4", "decimal points"),
        ("0 100 50 40 40", "not pixels"),
        ("0 0.5 0.5 0.2 nan", "outside 0 to 1"),
        ("0.5 0.5 0.2 0.4", "has 4 values"),
        ("0 0.5 0.5 0.2 0.4 0.93", "has 6 values"),
        ("0 0.5 0.5 0 0.4", "no width"),
    ],
)
def test_invalid_line_raises_input_error_with_its_number(tmp_path, line, message):
    with pytest.raises(InputError, match=f"a.b.txt, line 3: .*{message}"):
        read_split(write_dataset(tmp_path, LABELS + line), "val")


def test_split_without_images_or_objects_raises_input_error(tmp_path):
    write_dataset(tmp_path, "")
    with pytest.raises(InputError, match="images/train"):
        read_split(tmp_path, "train")
    with pytest.raises(InputError, match="no labelled objects"):
        read_split(tmp_path, "val")


def test_labeled_box_is_matched_once_at_iou_of_half_or_more():
    predicted = np.array([[0, 0, 10, 10], [0, 0, 10, 9], [20, 0, 30, 4.9], [20, 0, 30, 5]])
    assert match_boxes(predicted, np.array([[0, 0, 10, 10], [20, 0, 30, 10]])) == [True, False, False, True]


def test_map50_is_the_area_under_the_precision_envelope():
    metrics = compute_metrics(np.array([0.2, 0.99, 0.98, 0.97]), np.array([True, True, False, True]), 1, object_count=4)
    assert metrics.map50 == pytest.approx((26 * 1 + 50 * 3 / 4) / 101)
    assert (metrics.recall, metrics.precision) == pytest.approx((2 / 4, 2 / 3))
