"""Training methods and options. The CLI imports this module at startup, so it imports no heavy library."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from sorter.classification.metadata import FeatureType

CRITERIA = ("fused", "higher", "colour", "geometry")
BACKGROUND_COLORS = {"grey": (112, 112, 112), "white": (255, 255, 255), "black": (0, 0, 0), "untouched": None}

SIZE_EPSILON_MM = 1e-3  # Added before a logarithm, because sizes are 0 without a scale.
SIZE_DEGREES_OF_FREEDOM = 6  # Of Student's t. Heavy tails keep an outlying size from overriding a clear image.


@dataclass(frozen=True)
class MethodConfig:
    """The defaults suit a pretrained backbone."""

    side_px: int = 112
    epochs: int = 30
    learning_rate: float = 7e-4
    background: str = "grey"
    feature_type: "FeatureType | None" = None  # Handcrafted features that replace the crop as input.
    learner: Literal["network", "svm", "forest"] = "network"
    filter_counts: tuple[int, ...] = ()  # One per DateNET block, or for a Residual Attention Network's stem and stages.
    attention_counts: tuple[int, ...] = ()  # The attention modules in each stage of a Residual Attention Network.
    hidden_units: int = 0  # The width of the last hidden layer.
    dual_branch_backbone: str = ""  # The timm MobileNet from which a `DualBranchNetwork` is built.


METHODS = {
    "twin": MethodConfig(side_px=144, learning_rate=4e-4, dual_branch_backbone="mobilenetv3_small_100"),
    "datenet": MethodConfig(side_px=200, learning_rate=1.5e-3, filter_counts=(32, 64, 128, 128), hidden_units=512),
    "tiny": MethodConfig(side_px=46, learning_rate=1.5e-3, filter_counts=(16, 32, 32), hidden_units=64),
    "residual-attention": MethodConfig(filter_counts=(64, 256, 512, 1024, 2048), attention_counts=(1, 1, 1)),
    "mlp": MethodConfig(side_px=100, learning_rate=2e-2, feature_type="colour-histogram", hidden_units=32),
    "colour-edge": MethodConfig(side_px=200, background="white", feature_type="colour-edge", learner="svm"),
    "colour-edge-forest": MethodConfig(side_px=200, background="white", feature_type="colour-edge", learner="forest"),
}
"""Any other name is a backbone of timm or torchvision."""


@dataclass(frozen=True)
class TrainingConfig:
    arch: str
    method: MethodConfig
    weights: str = "hub"  # The backbone's initial weights: `hub`, `none`, or a file or directory.
    criterion: str = "fused"
    fold_count: int = 1  # Additional trainings, each with a held-out block of fruit, that calibrate the model.
    balance_classes: bool = True
    imbalance_rate: float | None = None
    augmentation_strength: float = 1.0
    seed: int = 0
    bfloat16: bool = False
    credit: str = ""
