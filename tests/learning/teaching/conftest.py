import cv2
import numpy as np
import pytest

from sorter.classification.classifier import Classifier
from sorter.learning.teaching.teach import teach_model
from tests.learning.teaching.synthetic_nuts import MM_PER_PX, NUT_CLASSES, draw_nut


@pytest.fixture(scope="session")
def photo_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for class_name in NUT_CLASSES:
        (directory / class_name).mkdir()
        for index in range(6):
            cv2.imwrite(str(directory / class_name / f"{index}.jpg"), draw_nut(class_name, rng))
    cv2.imwrite(str(directory / "dark" / "empty.jpg"), np.zeros((160, 160, 3), np.uint8))
    return directory


@pytest.fixture(scope="session")
def taught_model(photo_directory, tmp_path_factory):
    """The model's path and its `TeachingResult`."""
    model_path = tmp_path_factory.mktemp("model") / "nuts.onnx"
    return model_path, teach_model(photo_directory, model_path, "kind", MM_PER_PX)


@pytest.fixture(scope="session")
def classifier(taught_model):
    return Classifier(taught_model[0], "onnxruntime")
