"""A published model finds in raw text what transformers finds there, to the character."""

import json

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import trainer
from tests import runs, support
from tests.published.models import edit, predict
from tests.text import made_up
from trainer.migrations.runs import earlier_readings
from trainer.models.pretrained import describe
from trainer.tasks.tag import tokenizer as sentence_tokenizer
from trainer.text import files
from trainer.text.tokenizer import Tokenizer

PLACES = ("O", "B-LOC", "I-LOC")
CHAT = (
    "hello and thank you for calling the help desk , how can I help you with your order today ? "
    "the parcel never came and I want my money back"
)


def pointer(folder, kind, tokenizer, marked, outputs, **config):
    """A model whose `outputs` each read one dimension: 7, or that of a `marked` token."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 514}
    ones = {"num_hidden_layers": 1, "num_attention_heads": 1, "type_vocab_size": 1}
    network = kind(kind.config_class(vocab_size=len(tokenizer), **sizes, **ones, **config)).eval()
    with torch.no_grad():
        for name, values in network.named_parameters():
            values.fill_(name.endswith("LayerNorm.weight"))
        words = network.get_input_embeddings().weight
        words[:, 7] = 1
        for token, dimensions in marked.items():
            row = words[tokenizer.get_vocab()[token]].zero_()
            row[dimensions] = 1
        layer = getattr(network, "classifier", None) or network.qa_outputs
        layer.weight[range(len(outputs)), outputs] = 5
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    return folder


def tagger(folder, tokenizer, marked):
    kind = transformers.XLMRobertaForTokenClassification
    return pointer(folder, kind, tokenizer, marked, [7, 0, 1], id2label=dict(enumerate(PLACES)))


def spans(record):
    return [(span["label"], span["start"], span["end"]) for span in record["spans"]]


def by_pipeline(folder, texts):
    run = transformers.pipeline("ner", str(folder), aggregation_strategy="simple", device="cpu")
    return [[(s["entity_group"], s["start"], s["end"]) for s in found] for found in run(texts)]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """It finds 東京, 서울, กรุงเทพ and Oslo, and takes 都 and City to go on with a place."""
    first, later = ["東京", "서울", "กรุงเทพ", "▁Oslo"], ["都", "▁City"]
    letters = sorted(set("私は東京に都住む우리는서울에서ฉันไปกรุงเทพแล้วOsloCityinand."))
    pieces = dict.fromkeys([*made_up.ANGLED, "▁", *first, *later, *letters])
    tokenizer = transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    marked = dict.fromkeys(first, 0) | dict.fromkeys(later, 1)
    return tagger(tmp_path_factory.mktemp("small"), tokenizer, marked)


def test_a_japanese_word_that_is_one_token_is_found(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    folder, text = tagger(tmp_path / "model", tokenizer, {"東京": 0}), "私は東京に住んでいます。"
    (tmp_path / "japanese.txt").write_text(text + "\n")
    flags = "--data", tmp_path / "japanese.txt", "--output", tmp_path / "out.jsonl"
    runs.here("predict", "--model", folder, *flags)
    assert list(map(spans, runs.lines(tmp_path / "out.jsonl"))) == [[("LOC", 2, 4)]]


def test_spans_in_each_script_are_the_pipelines(small):
    texts = ["私は東京都に住む", "東京東京に", "우리는서울에서", "ฉันไปกรุงเทพแล้ว", "私は"]
    found = trainer.load(small).predict(
        [*texts, "", " in Oslo City and\u200b 東京.", ["Oslo", "in"]]
    )
    assert list(map(spans, found[:5])) == by_pipeline(small, texts)
    assert [len(record["spans"]) for record in found] == [1, 2, 1, 1, 0, 0, 2, 1]
    assert [span["text"] for span in found[6]["spans"]] == ["Oslo City", "東京"]
    assert found[0]["tokens"] == ["私", "は", "東京", "都", "に", "住", "む"]


def test_evaluate_scores_the_spans_that_predict_gives(small, tmp_path, capsys):
    rows = [
        {"text": "私は東京都に住む", "label": [[2, 5, "LOC"]]},
        {"text": "in Oslo\n\nCity", "label": [[3, 7, "LOC"], [9, 13, "LOC"]]},
        {"text": "東京に", "label": [[0, 1, "LOC"]]},  # No tag of a token can give this one.
    ]
    data = runs.write_rows(tmp_path / "rows.jsonl", rows)
    runs.here("evaluate", "--model", small, "--data", data, "--json")
    found = json.loads(capsys.readouterr().out)
    assert (found["precision"], found["recall"]) == (0.75, 0.75)


@pytest.mark.parametrize("most_words", [3, 20_000])
def test_no_span_crosses_a_blank_line_however_a_document_is_cut(small, monkeypatch, most_words):
    monkeypatch.setattr(sentence_tokenizer, "MOST_WORDS", most_words)
    gaps = ["\n", "\r\n", "\n\n", "\r\n \r\n", "\u2029"]
    document = "\n\n".join(f"in Oslo{gap}City" for gap in gaps)
    found, other = trainer.load(small).predict([document, "Oslo"])
    expected = ["Oslo\nCity", "Oslo\r\nCity", *["Oslo", "City"] * 3]
    assert [span["text"] for span in found["spans"]] == expected
    assert [document[start:end] for start, end in found["offsets"]] == found["tokens"]
    assert len(found["tags"]) == len(found["tokens"]) == 15
    assert spans(other) == [("LOC", 0, 4)]


def test_an_answer_keeps_its_first_letter_where_the_tokenizer_adds_spaces(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilroberta-base")
    kind, marked = transformers.RobertaForQuestionAnswering, {"ĠAmsterdam": [0, 1]}
    folder = pointer(tmp_path / "model", kind, tokenizer, marked, [0, 1])
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    steps = tokenizers.pre_tokenizers
    backend.pre_tokenizer = steps.Sequence(
        [steps.Whitespace(), steps.ByteLevel(add_prefix_space=True), steps.Punctuation()]
    )
    backend.save(str(folder / "tokenizer.json"))
    edit(
        folder / "tokenizer_config.json", add_prefix_space=True, tokenizer_class="RobertaTokenizer"
    )
    row = {"question": "Where does she live?", "context": "She lives in Amsterdam now."}
    (record,), _ = predict(folder, [row], tmp_path)
    assert (record["answer"], record["start"], record["end"]) == ("Amsterdam", 13, 22)
    served = tokenizers.Tokenizer.from_buffer(
        files.for_server(describe(str(folder)).vocabulary, 32)
    )
    assert (13, 22) in served.encode(row["context"]).offsets


def test_a_model_that_truncates_on_the_left_reads_the_end(tmp_path):
    network = transformers.BertForSequenceClassification.from_pretrained(support.TINY).eval()
    with torch.no_grad():
        for values in network.classifier.parameters():
            values.zero_()
        network.classifier.weight[1, :8] = 1
    options = {"truncation_side": "left", "model_max_length": 16}
    tokenizer = transformers.AutoTokenizer.from_pretrained(support.TINY, **options)
    for part in (network, tokenizer):
        part.save_pretrained(folder := tmp_path / "model")
    (record,), _ = predict(folder, [{"text": CHAT}], tmp_path)
    assert record["scores"]["LABEL_1"] == pytest.approx(0.0694, abs=1e-4)

    vocabulary, rows = describe(str(folder)).vocabulary, ([CHAT, CHAT], ["so what", CHAT[:60]])
    expected = np.concatenate(tokenizer(*rows, truncation=True)["input_ids"])
    assert Tokenizer(vocabulary, 16).encode(*rows).ids.tolist() == expected.tolist()
    served = tokenizers.Tokenizer.from_buffer(files.for_server(vocabulary, 16))
    assert served.encode(CHAT).ids == tokenizer(CHAT, truncation=True)["input_ids"]
    for name, data in files.for_model(vocabulary, 16).items():
        (folder / name).write_bytes(data)
    assert describe(str(folder)).vocabulary.keeps_end
    # A run that began when the end was cut is still found by its fingerprint.
    *_, earlier = earlier_readings(str(folder), None, None)
    assert not earlier.vocabulary.keeps_end
    assert earlier.vocabulary.fingerprint != vocabulary.fingerprint
