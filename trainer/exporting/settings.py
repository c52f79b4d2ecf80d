"""The settings of `export`, and the formats. No TensorFlow, so a wrong path is refused at once."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.errors import UsageError
from trainer.settings import REQUIRED, setting

_TOKENIZER = ("vocab.txt", "tokenizer.json")
_VARIABLES = ("variables/variables.data-00000-of-00001", "variables/variables.index")
ONNX_DATA = "model.onnx.data"  # Only a model of over 2 GiB has it.
MOST_DENSE_LAYERS = 4  # of a sentence-transformers model, each in a folder
_MODEL = ("model.safetensors", "config.json")
_DENSE = [f"{2 + number}_Dense/{name}" for number in range(MOST_DENSE_LAYERS) for name in _MODEL]
_EMBEDDER = (  # A cross-encoder has none of these.
    *("1_Pooling/config.json", *_DENSE, "sentence_bert_config.json"),
    *("config_sentence_transformers.json", "modules.json"),
)
OPTIONAL = {"vocab.txt", ONNX_DATA, *_EMBEDDER}

# Each format is the module of that name in this package, with a subclass `Export` of `base.Format`.
# Its files are stored in this order, so the one that a server looks for comes last.
FILES = {
    "pb": (*_TOKENIZER, "model.pb"),
    "savedmodel": (*_TOKENIZER, *_VARIABLES, "saved_model.pb"),
    "onnx": (*_TOKENIZER, ONNX_DATA, "model.onnx"),
    "huggingface": (*_TOKENIZER, "tokenizer_config.json", *_MODEL),
    "sentence-transformers": (*_TOKENIZER, "tokenizer_config.json", *_MODEL, *_EMBEDDER),
}


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    model: str = setting(
        REQUIRED,
        "a run folder, or a fine-tuned model's folder or hub name",
        metavar="NAME_OR_DIR",
        path=True,
    )
    format: str = setting(
        REQUIRED,
        "pb (a frozen graph), savedmodel, onnx, huggingface (a folder for transformers) or "
        "sentence-transformers",
        choices=tuple(FILES),
    )
    output: str = setting(REQUIRED, "the folder to write; for pb, also NAME.pb", metavar="PATH")
    int8: bool = setting(False, "for onnx: quantise the encoder's dense layers to 8 bits")
    lossy: bool = setting(
        False, "export even if the format cannot hold the model's head, rules or windows"
    )
    overwrite: bool = setting(False, "replace an earlier export, or other files of the same names")

    def __post_init__(self) -> None:
        if self.int8 and self.format != "onnx":
            raise UsageError(f"--int8 needs --format onnx, and not {self.format}.")
