"""A stand-in for a skin model, to test what uses its result. It reports green pixels as the blemish."""

from dataclasses import replace

import cv2
import numpy as np

from sorter.classification.classifier import Classifier
from sorter.fruit import Blemish

DEFECT_BGR = (20, 75, 10)


def add_fake_skin_model(monkeypatch):
    """Every Classifier that is opened afterward has it."""
    open_classifier, classify_fruit = Classifier.__init__, Classifier.classify_fruit

    def open_with_skin_model(self, *arguments):
        open_classifier(self, *arguments)
        self.has_skin_model = True

    def classify_with_blemishes(self, measurements):
        with monkeypatch.context() as patch:
            patch.setattr(self, "has_skin_model", False)
            predictions = classify_fruit(self, measurements)
        pairs = zip(predictions, measurements, strict=True)
        return [replace(prediction, blemish=find_blemish(measurement)) for prediction, measurement in pairs]

    monkeypatch.setattr(Classifier, "__init__", open_with_skin_model)
    monkeypatch.setattr(Classifier, "classify_fruit", classify_with_blemishes)


def find_blemish(measurement):
    mask = (measurement.patch[..., 1] > 2.0 * measurement.patch[..., 2]).astype(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    fraction = int(mask.sum()) / cv2.contourArea(measurement.outline_px)
    return Blemish(fraction, tuple(contour[:, 0].astype(np.float32) for contour in contours))
