"""One float32 vector for each input row, in input order, as a `.npy` file."""

from __future__ import annotations

import numpy as np

from trainer import console
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.machine.device import Device
from trainer.models.config import BertConfig
from trainer.models.pretrained import describe
from trainer.nn.heads import POOLINGS
from trainer.serving import loaded, saved, streaming
from trainer.serving.settings import EmbedSettings
from trainer.text.tokenizer import Tokenizer


def embed(settings: EmbedSettings, ranks: Ranks, device: Device) -> None:
    config, tokenizer_arguments = ranks.from_first(lambda: _model(settings))
    tokenizer = Tokenizer(*tokenizer_arguments)
    total = streaming.count_rows(settings, ranks)
    with streaming.output_file(settings.output, settings.data, ranks) as file:
        ready = loaded.load(settings, config, POOLINGS[settings.pooling], ranks, device)
        if file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (total, config.hidden_size)}
            np.lib.format.write_array_header_1_0(file, header)
        for _, vectors in streaming.outputs(settings, ready, tokenizer, total):
            if file:
                file.write(vectors.astype("<f4", copy=False).tobytes())
    console.say(
        f"Wrote {console.count(total, 'vector')} of {config.hidden_size} to {settings.output}"
    )


def _model(settings: EmbedSettings) -> tuple[BertConfig, tuple]:
    model, card = describe(settings.model, settings.lowercase), saved.card_of(settings.model)
    layers = model.config.num_hidden_layers
    if (settings.layer or 0) > layers:
        raise UsageError(f"--layer {settings.layer} is beyond the model's {layers} layers")
    config = model.config.first_layers(settings.layer)
    return config, (model.vocabulary, *saved.extent(card, config, settings.max_length))
