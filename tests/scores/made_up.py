"""Real splits of made-up rows, and the outputs that a model might give for them."""

import html
import json
import re
from html.parser import HTMLParser

import numpy as np

from trainer.data import corpus as corpora
from trainer.data.settings import DataSettings, ReadSettings
from trainer.tasks import registry
from trainer.tasks.base import create
from trainer.tasks.card import Card
from trainer.text import wordpiece

VOCABULARY = wordpiece.from_pieces(("[PAD]", "[UNK]", "[CLS]", "[SEP]"), True)


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def load(folder, task, options=None, **splits):
    """The task and the corpus. A row is a record, or (text, labels)."""
    key = "labels" if task == "multilabel" else "label"
    paths = {
        name: save(
            folder / f"{name}.jsonl",
            [row if type(row) is dict else {"text": row[0], key: row[1]} for row in rows],
        )
        for name, rows in splits.items()
    }
    settings = DataSettings(**paths, dev_fraction=0)
    corpus = corpora.load(
        settings, ReadSettings(), registry.find(task).schema_class()(), VOCABULARY, seed=1
    )
    return create(Card(task, "cls", corpus.labels, 128), options=options), corpus


def outputs(task, predictions):
    """Probabilities that predict these labels: one, or a list, for each row."""
    named = [[row] if type(row) is str else row for row in predictions]
    return np.float32([[0.9 if k in row else 0.1 for k in task.card.labels] for row in named])


class Page(HTMLParser):
    """What a browser would make of a report."""

    def __init__(self, data):
        super().__init__()
        self.elements, self.sections, self._texts, self._source = [], {}, [], data.decode()
        self.feed(self._source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "section":
            self._texts = self.sections[dict(attributes)["id"]] = []

    def handle_data(self, data):
        if data.strip():
            self._texts.append(data.strip())

    def marks(self):
        """The class and the text of each highlight. The first two are the legend's."""
        found = re.findall(r'<mark class="([^"]*)">([^<]*)</mark>', self._source)
        return [(kind, html.unescape(text)) for kind, text in found]

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]
