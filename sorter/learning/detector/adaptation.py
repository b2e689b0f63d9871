"""Continues a detector's training on one line's own images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from numpy.random import Generator
from tqdm import tqdm

from sorter.detection.model import DetectorFile
from sorter.frame import BgrImage
from sorter.learning.detector.export import export_networks, load_networks
from sorter.learning.detector.real_scenes import EllipseLabels, cut_background, cut_labeled_scene
from sorter.learning.detector.training import TrainingConfig, train_networks
from sorter.learning.synthesis.scenes import Scene, SceneGenerator

# Wholly synthetic scenes keep the detector from forgetting stones, twigs and packets.
_SYNTHETIC_FRACTION = 0.3


def adapt_detector(
    source: DetectorFile, backgrounds: Sequence[BgrImage], labels: Sequence[EllipseLabels], step_count: int, seed: int
) -> DetectorFile:
    """Synthetic objects are composited onto `backgrounds`, images of the empty belt. Either sequence may be empty."""
    radius_px = median(ellipse.radius for image in labels for ellipse in image.ellipses) if labels else 0

    def generate_scenes(rng: Generator) -> Iterator[Scene]:
        generator = SceneGenerator(rng)
        while True:
            if rng.random() < _SYNTHETIC_FRACTION:
                yield generator.render_scene()
            elif backgrounds and (not labels or rng.random() < 0.4):
                yield generator.render_scene(cut_background(rng, backgrounds[int(rng.integers(len(backgrounds)))]))
            else:
                yield cut_labeled_scene(rng, labels, radius_px)

    networks = load_networks(source)
    config = TrainingConfig(5e-4, batch_size=8, buffer_capacity=1024, seed=seed, is_adaptation=True)
    config = replace(config, true_crop_count=1, detected_crop_count=2)
    steps = tqdm(range(step_count), "Adapting", unit="step", leave=False, disable=None)
    schedule = ((step + 0.5) / step_count for step in steps)
    train_networks(networks, generate_scenes, config, schedule)
    record = {"steps": step_count, "seed": seed, "empty_belt_frames": len(backgrounds), "labelled_images": len(labels)}
    label_scale = median([scale for image in labels for scale in image.label_scales] or [source.label_scale])
    return replace(export_networks(networks, record | {"adapted_from": source.provenance}), label_scale=label_scale)
