"""Small random models as transformers saves them, and what transformers computes with them."""

import json

import numpy as np
import torch
import transformers

from tests import runs
from tests.models import tiny

TEXTS = [row["text"] for row in runs.ROWS[:6]]
TEXTS.append(" ".join(TEXTS))  # longer than any of the models reads
PAIRS = TEXTS[::-1]
WORDS = [text.lower().replace(".", "").replace("?", "").split()[:9] for text in TEXTS[:6]]
TAGS = ("O", "B-PLACE", "I-PLACE", "B-DAY", "I-DAY")
LENGTH = 40


class Model:
    def __init__(self, folder, labels, head="sequence_classifier", model_type="bert", **config):
        """`labels` are names, or their number."""
        if isinstance(labels, int):
            config["num_labels"] = labels
        else:
            config["id2label"] = dict(enumerate(labels))
        self.folder = folder
        self.network = tiny.write(folder, model_type, head, **config)
        edit(folder / "tokenizer_config.json", model_max_length=LENGTH)

    def logits(self, texts, pairs=None, **options):
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        self.encoded = tokenizer(
            texts, pairs, padding=True, truncation=True, return_tensors="pt", **options
        )
        if getattr(self.network.config, "type_vocab_size", 1) == 1:
            self.encoded.pop("token_type_ids", None)
        with torch.no_grad():
            return self.network(**self.encoded).logits

    def by_word(self, sentences):
        """For each sentence, [words, tags] probabilities at each word's first token."""
        found = self.logits(sentences, is_split_into_words=True).softmax(-1).numpy()
        return [
            found[row, [self.encoded.word_to_tokens(row, at).start for at in range(len(words))]]
            for row, words in enumerate(sentences)
        ]


def edit(path, **changes):
    document = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(document | changes))


def predict(model, rows, folder, status=0):
    """The records that the command writes, and what it says."""
    data, output = runs.write_rows(folder / "rows.jsonl", rows), folder / "out.jsonl"
    flags = ("--model", model, "--data", data, "--output", output, "--overwrite")
    said = runs.here("predict", *flags, status=status)
    return runs.lines(output), said


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
