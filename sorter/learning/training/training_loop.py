"""The training loop of the neural network methods."""

import logging
import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from sorter.errors import InputError
from sorter.learning.training.backbones import build_network
from sorter.learning.training.config import TrainingConfig
from sorter.learning.training.dataset import TrainingDataset
from sorter.learning.training.dual_branch import DualBranchNetwork
from sorter.learning.training.network import ClassifierNetwork
from sorter.learning.training.ood_samples import generate_ood_sample

log = logging.getLogger(__name__)

LearningCurves = dict[str, list[float]]

_FRUIT_PER_BATCH, _OOD_SAMPLES_PER_BATCH = 28, 4
_DISCRIMINANT_VIEW_COUNT = 15  # Augmented views of each fruit, in addition to the clean one.


def fit_network(
    dataset: TrainingDataset, config: TrainingConfig, held_out: TrainingDataset | None = None
) -> tuple[ClassifierNetwork, LearningCurves]:
    """Train on crops that are augmented anew in each batch. `held_out` is only used for its learning curve."""
    torch.manual_seed(config.seed)
    rng = np.random.default_rng(config.seed)
    network = build_network(config, dataset.select_subset(np.arange(1)).build_clean_inputs(), dataset.class_count)
    network.to(memory_format=torch.channels_last)
    measurements, labels, epochs = dataset.measurements, dataset.labels, config.method.epochs
    colors = np.array([measurement.lab_color for measurement in measurements])
    sample_weights = 1 / np.bincount(labels)[labels] if config.balance_classes else np.ones(len(labels))
    held_out_inputs = held_out.build_clean_inputs() if held_out else torch.empty(0)

    step_count = math.ceil(len(measurements) / _FRUIT_PER_BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config.method.learning_rate, total_steps=epochs * step_count + 1, pct_start=0.1, cycle_momentum=False
    )
    curves: LearningCurves = defaultdict(list)
    for epoch in range(1, epochs + 1):
        network.train()
        losses, is_correct = [], []
        batches = rng.choice(len(labels), (step_count, _FRUIT_PER_BATCH), p=sample_weights / sample_weights.sum())
        for batch in tqdm(batches, f"Epoch {epoch}", unit="batch", leave=False, disable=None):
            samples = [measurements[index] for index in batch.tolist()]
            samples += [generate_ood_sample(measurements, colors, rng) for _ in range(_OOD_SAMPLES_PER_BATCH)]
            targets = torch.tensor([*labels[batch], *[dataset.class_count] * _OOD_SAMPLES_PER_BATCH])
            with torch.autocast("cpu", torch.bfloat16, enabled=config.bfloat16):
                logits = network(dataset.build_augmented_inputs(samples, rng))[0].float()
            loss = nn.functional.cross_entropy(logits, targets, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(network.parameters(), 5)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
            is_correct.append((logits.argmax(1) == targets)[:_FRUIT_PER_BATCH].numpy())
        if not np.isfinite(losses).all():
            raise InputError(f"--learning-rate: training diverged at {config.method.learning_rate}. Reduce it.")
        metrics = {"loss": np.mean(losses), "accuracy": np.mean(is_correct)}
        if held_out:
            predicted = run_inference(network, held_out_inputs)[0][:, :-1].argmax(1).numpy()
            metrics["left_out_accuracy"] = np.mean(predicted == held_out.labels)
        for name, value in metrics.items():
            curves[f"{name}_per_epoch"].append(round(float(value), 4))
        summary = ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in metrics.items())
        log.info("Epoch %d of %d: %s", epoch, epochs, summary)
    if isinstance(network, DualBranchNetwork):
        embeddings = [run_inference(network, dataset.build_clean_inputs())[1]]
        for _ in range(_DISCRIMINANT_VIEW_COUNT):
            embeddings.append(run_inference(network, dataset.build_augmented_inputs(measurements, rng))[1])
        network.fit_discriminant(torch.cat(embeddings), torch.from_numpy(labels).repeat(len(embeddings)))
    return network.eval(), dict(curves)


@torch.no_grad()
def run_inference(network: ClassifierNetwork, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return (logits, embeddings), computed in batches."""
    logits, embeddings = zip(*map(network.eval(), torch.split(inputs, _FRUIT_PER_BATCH)), strict=True)
    return torch.cat(logits), torch.cat(embeddings)
