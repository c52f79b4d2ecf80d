"""A small random model of each architecture, as transformers makes and saves it."""

import dataclasses
import json

import torch
import transformers

from tests import runs
from trainer.models import config as configs

_SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
_LIKE_BERT = _SIZES | {"intermediate_size": 40}
_LIKE_ROBERTA = _LIKE_BERT | {"max_position_embeddings": 130, "layer_norm_eps": 1e-5}
_NO_IDS = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"])
V3 = {  # as in the config.json of microsoft/deberta-v3-base
    "relative_attention": True,
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "max_relative_positions": -1,
    "position_biased_input": False,
}
_CONFIGS = {
    "roberta": _LIKE_ROBERTA | {"type_vocab_size": 1},
    "xlm-roberta": _LIKE_ROBERTA | {"type_vocab_size": 1},
    "distilbert": {"dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 40},
    "electra": _LIKE_BERT | {"embedding_size": 32},
    "mpnet": _LIKE_ROBERTA,
    "modernbert": _LIKE_BERT
    | _NO_IDS
    | {"num_hidden_layers": 4, "local_attention": 10, "pad_token_id": 0},
    "deberta-v2": _LIKE_BERT | V3 | {"position_buckets": 16, "max_relative_positions": 40},
    "albert": _LIKE_BERT | {"embedding_size": 16, "num_hidden_layers": 3},
    "bert": _LIKE_BERT,
}
TYPES = [name for name in _CONFIGS if name != "bert"]
_CLASSES = {each.MODEL_TYPE: each.CLASSES for each in configs.ARCHITECTURES}


def reference(model_type, head="sequence_classifier", **config):
    """Its weights are far from the usual small start, so that an error in any term shows."""
    torch.manual_seed(0)
    values = {"vocab_size": 50} | _CONFIGS[model_type] | config
    kind = getattr(transformers, getattr(_CLASSES[model_type], head))
    model = kind(transformers.AutoConfig.for_model(model_type, **values))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def ours(model):
    """The trainer's config for a model of transformers, and its weights by their names."""
    config = configs.parse(json.loads(model.config.to_json_string()), "config.json")
    named = ((config.weight_name(name), value) for name, value in model.named_parameters())
    return config, {name: value.detach().numpy() for name, value in named}


def write(folder, model_type, head="masked_lm", rows=runs.ROWS, **config):
    """Save a model whose WordPiece vocabulary is the words of `rows`, and return it."""
    pieces = runs.pieces_of(rows)
    if model_type in ("roberta", "xlm-roberta", "mpnet"):  # Their padding has id 1.
        pieces[:2] = pieces[1], pieces[0]
    model = reference(model_type, head, **{"vocab_size": len(pieces)} | config)
    model.save_pretrained(folder)
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    return model


def inputs(config, tokens):
    """The arguments with which transformers computes the same as the trainer on `tokens`."""
    from tests.models.harness import padded

    given = padded(dataclasses.replace(tokens, types=tokens.types * (config.type_vocab_size > 1)))
    given["input_ids"][given["attention_mask"] == 0] = config.kept.get("pad_token_id", 0)
    return {k: v for k, v in given.items() if k != "token_type_ids" or config.type_vocab_size > 1}
