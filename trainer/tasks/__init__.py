"""The tasks. This registry imports no TensorFlow, so flags and data can be checked at once."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.data.settings import LabelKind


@dataclass(frozen=True)
class TaskInfo:
    implementation: str  # "module:class" in this package, a subclass of `base.Task`
    labels: LabelKind
    heads: tuple[str, ...]  # the default first
    metrics: tuple[str, ...]  # those that can choose the best model, the headline one first
    recipe: tuple[str, ...] = ()  # the `RecipeSettings` that it heeds
    predicts: bool = True  # or only prepares a model for further training


_POOLED = ("cls", "mean", "rcnn", "rcnn-att")
_LOSS = ("loss", "focal_alpha", "focal_gamma", "positive_weight", "prior_bias")
TASKS = {
    "multilabel": TaskInfo(
        "multilabel:MultiLabel",
        LabelKind.SET,
        _POOLED,
        ("score", "micro_f1", "macro_f1"),
        (*_LOSS, "oversample", "tune_thresholds", "thresholds_from", "rules", "label_names"),
    ),
    "classify": TaskInfo(
        "classify:Classify",
        LabelKind.ONE,
        _POOLED,
        ("accuracy", "macro_f1"),
        ("oversample", "label_names"),
    ),
    "regress": TaskInfo("regress:Regress", LabelKind.NUMBER, _POOLED, ("pearson", "spearman")),
    "tag": TaskInfo(
        "tag:Tag",
        LabelKind.TAGS,
        ("crf", "softmax", "bilstm-crf"),
        ("f1", "accuracy"),
        ("lstm_depth", "crf_device"),
    ),
    "mlm": TaskInfo("mlm:MaskedWords", LabelKind.NONE, ("mlm",), ("loss",), ("mask_rate",), False),
}
