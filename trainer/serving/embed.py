"""`trainer embed`: one float32 vector for each input row, in input order, as a `.npy` file."""

from __future__ import annotations

import dataclasses

import numpy as np

from trainer import console
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.inference import saved, vectors
from trainer.inference.predictor import Predictor
from trainer.inference.saved import with_length
from trainer.machine.device import Device
from trainer.serving import output_file, streaming
from trainer.serving.settings import EmbedSettings


def embed(settings: EmbedSettings, ranks: Ranks, device: Device) -> None:
    model = ranks.from_first(lambda: _model(settings))
    chosen = ranks.together(
        lambda: vectors.choose(model, settings.pooling, settings.max_length, settings.prompt)
    )
    if chosen.notice:
        console.say(chosen.notice)
    output, tokenizer = chosen.output, chosen.tokenizer
    with (
        streaming.input_rows(settings, ranks, tokenizer, vectors.schema(model.card)) as source,
        output_file.opened(settings, ranks) as file,
    ):
        predictor = Predictor(
            model, [output], ranks, device, settings.machine, settings.batch_size, rows=source.count
        )
        width = predictor.width(output)
        if file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (source.count, width)}
            np.lib.format.write_array_header_1_0(file, header)
        for rows in source.chunks(predictor.compile_seconds):
            found = predictor.embed(rows, output, tokenizer)
            if file:
                file.write(found.astype("<f4", copy=False).tobytes())
    console.say(f"Wrote {console.count(source.count, 'vector')} of {width} to {settings.output}")


def _model(settings: EmbedSettings) -> saved.Saved:
    """The model, cut off after `--layer`."""
    model = with_length(saved.read(settings.model, settings.lowercase))
    layers = model.pretrained.config.num_hidden_layers
    if (settings.layer or 0) > layers:
        raise UsageError(f"--layer {settings.layer} is beyond the model's {layers} layers")
    config = model.pretrained.config.first_layers(settings.layer)
    return saved.Saved(dataclasses.replace(model.pretrained, config=config), model.card)
