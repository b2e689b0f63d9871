"""Builds untrained and pretrained networks by architecture name."""

import contextlib
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from sorter.errors import InputError
from sorter.learning.training.config import METHODS, TrainingConfig
from sorter.learning.training.dual_branch import DualBranchNetwork
from sorter.learning.training.network import ClassifierNetwork, DateNet, ImageNormalizer
from sorter.learning.training.residual_attention import build_residual_attention_network

_TORCHVISION_PREFIXES = ("shufflenet_v2_", "squeezenet1_")  # The two published families that timm lacks.
_FROZEN_FRACTION = 0.1  # Of a pretrained network's tensors. The first layers are generic, and slowest to train.
_DROPOUT = 0.2


def build_network(config: TrainingConfig, example_input: torch.Tensor, class_count: int) -> ClassifierNetwork:
    """Return a network for inputs shaped like `example_input`, with an untrained head."""
    method = config.method
    preprocessor: nn.Module
    body: nn.Module
    try:
        if method.dual_branch_backbone:
            normalizer, mobilenet = _load_backbone(replace(config, arch=method.dual_branch_backbone))
            return DualBranchNetwork(normalizer, mobilenet, example_input, class_count)
        if method.feature_type:
            preprocessor = nn.BatchNorm1d(example_input.shape[1], affine=False)
            body = nn.Sequential(nn.Linear(example_input.shape[1], method.hidden_units), nn.Tanh())
        elif method.attention_counts:
            preprocessor, body = ImageNormalizer(), build_residual_attention_network(method)
        elif method.filter_counts:
            preprocessor, body = ImageNormalizer(), DateNet(method)
        else:
            preprocessor, body = _load_backbone(config)
        with torch.no_grad():
            width = body.eval()(preprocessor.eval()(example_input)).shape[1]
    except (AssertionError, RuntimeError) as error:
        message = f"--side-px: {config.arch} does not accept {method.side_px} ({_format_error(error)}). Try 224 or 256."
        raise InputError(message) from error
    head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(width, class_count + 1))
    return ClassifierNetwork(preprocessor, body, head)


def _load_backbone(config: TrainingConfig) -> tuple[ImageNormalizer, nn.Module]:
    import timm  # These two take seconds to import.
    import torchvision

    if config.arch.startswith(_TORCHVISION_PREFIXES) and config.arch in torchvision.models.list_models():
        load_backbone = _load_torchvision_backbone
    elif timm.is_model(config.arch):
        load_backbone = _load_timm_backbone
    else:
        raise InputError(
            f"--arch: there is no {config.arch}. Give {', '.join(METHODS)}, shufflenet_v2_x1_0, squeezenet1_1, "
            "or a name from timm.list_models(), such as resnet18."
        )
    weights_path = None if config.weights in ("hub", "none") else _find_weights_file(Path(config.weights), config.arch)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Downloads print their progress to stdout.
            normalizer, body = load_backbone(config, weights_path)
    except Exception as error:  # Hubs, their HTTP clients and the file readers share no base class.
        raise InputError(
            f"--weights: {config.arch} cannot be loaded from {weights_path or config.weights} "
            f"({_format_error(error)}). Give a file or directory with its weights, or `none` for random initialization."
        ) from error
    if config.weights != "none":
        tensors = list(body.parameters())
        for tensor in tensors[: int(_FROZEN_FRACTION * len(tensors))]:
            tensor.requires_grad_(False)
    return normalizer, body


def _load_timm_backbone(config: TrainingConfig, weights_path: Path | None) -> tuple[ImageNormalizer, nn.Module]:
    import timm

    pretrained_config = timm.models.get_pretrained_cfg(config.arch) or timm.models.PretrainedCfg()
    body = timm.create_model(
        config.arch,
        pretrained=config.weights != "none",
        pretrained_cfg_overlay={"file": str(weights_path), "custom_load": False} if weights_path else None,
        num_classes=0,
        exportable=True,
        img_size=config.method.side_px if pretrained_config.fixed_input_size else None,
    )
    return ImageNormalizer(pretrained_config.mean, pretrained_config.std), body


def _load_torchvision_backbone(config: TrainingConfig, weights_path: Path | None) -> tuple[ImageNormalizer, nn.Module]:
    import timm
    import torchvision

    body = torchvision.models.get_model(config.arch, weights="DEFAULT" if config.weights == "hub" else None)
    if weights_path:
        body.load_state_dict(timm.models.load_state_dict(str(weights_path)))
    if isinstance(body, torchvision.models.SqueezeNet):
        # SqueezeNet has no normalization layers, and without this one it often fails to converge.
        body.classifier = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(512))
    else:
        body.fc = nn.Identity()
    return ImageNormalizer(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD), body


def _find_weights_file(path: Path, arch: str) -> Path:
    """Return `path`, or in a directory the file named after `arch` or a Hugging Face repository's weights."""
    if path.is_file():
        return path
    for pattern in f"{arch}[.-]*", "model.safetensors", "pytorch_model.bin":
        for candidate in sorted(path.glob(pattern)):
            if candidate.suffix in (".safetensors", ".pth", ".bin"):
                return candidate
    raise InputError(f"--weights: {path} holds no weights of {arch}. Give hub, none, or a .safetensors or .pth file.")


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")
