"""Files as common tools export them. Those in `exports/` are model-written, in those shapes."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import runs
from tests.data.reading import NONE, NUMBER, ONE, SET, delimited, labelled, load, rows_of, save
from tests.support import CHINESE
from trainer.data import audit, corpus, printed, stream
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.tasks.tag import arrays
from trainer.tasks.tag.schema import Sentences

FILES = Path(__file__).parent / "exports"
TAG = Sentences()
TOPICS = {"billing", "delivery", "quality"}


def counts(split):
    return dict(zip(split.labels, split.label_counts.tolist(), strict=True))


def whole(name, schema, **flags):
    return load(FILES / name, schema, read=ReadSettings(**flags), dev_fraction=0).train


def texts(path, schema=None, **flags):
    chunks = stream.chunks(str(path), ReadSettings(**flags), 100, schema)
    return [row.text for chunk in chunks for row in chunk]


def column(*cells):
    return delimited([("text", "label"), *((f"text {n}", cell) for n, cell in enumerate(cells))])


@pytest.fixture
def audited(tmp_path):
    """What `trainer audit` says on standard error."""
    model = runs.write_model(tmp_path / "bert")
    return lambda path, *flags: runs.here("audit", "--model", model, "--train", path, *flags)


# A column means one thing


def test_a_column_of_zeros_and_ones_is_read_alike_in_train_and_dev():
    path = FILES / "zero-label.tsv"
    found = load(path, ONE, read=ReadSettings(label_column=("1",)), dev=path)
    assert counts(found.train) == counts(found.dev) == {"0": 15, "1": 15}


def test_the_names_in_a_parquet_file_are_used():
    train = FILES / "names-in-parquet/train.conll"
    tests = [load(train, TAG, test=train.with_name(f"test.{n}")).test for n in ("conll", "parquet")]
    one, other = ([arrays.tags(test, row) for row in range(len(test))] for test in tests)
    assert one == other


def test_named_integers_and_hidden_labels(tmp_path, capsys):
    def parquet(name, numbers):
        features = {"label": {"names": ["good", "bad"], "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        cells = {"text": [f"text {n}" for n in range(len(numbers))], "label": numbers}
        pq.write_table(pa.table(cells, metadata=metadata), tmp_path / name)
        return tmp_path / name

    train, test = parquet("train", [0, 0, 1, -1]), parquet("test", [-1, -1])
    found = load(train, ONE, test=test, dev_fraction=0)
    assert (counts(found.train), found.test) == ({"bad": 1, "good": 2}, None)
    assert "so it is not scored" in capsys.readouterr().err
    assert rows_of(train, ONE.for_model(("0", "1"), {}, None))[0].labels == ("0",)
    unnamed = load(train, ONE, dev=save(tmp_path / "dev", column(0, 0, 1))).dev
    assert counts(unnamed) == {"bad": 1, "good": 2}
    with pytest.raises(UsageError, match=r"no row of .*test has a label\. Remove --dev"):
        load(train, ONE, dev=test)


@pytest.mark.parametrize(("schema", "mark"), [(ONE, ""), (ONE, "-1"), (SET, ""), (NUMBER, "-1.0")])
def test_a_split_without_labels_is_not_scored(tmp_path, schema, mark):
    train, test = save(tmp_path / "a", column(0, 1)), save(tmp_path / "b", column(mark, mark))
    found = load(train, schema, test=test, dev_fraction=0)
    assert found.test is None
    with pytest.raises(UsageError, match="nothing to score"):
        corpus.load_labelled(test, ReadSettings(), found.schema, found.vocabulary, 16, None)


def test_a_dash_is_no_class(capsys):
    split = whole("unlabelled-dash.jsonl", ONE)
    assert split.labels == ("contradiction", "entailment", "neutral")
    dashes = (FILES / "unlabelled-dash.jsonl").read_text().count('"gold_label": "-"')
    assert split.left_out == dashes
    assert f"left out {dashes} unlabelled rows (the label -)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["yes", "no", -1], {"yes", "no"}),
        ([-1] * 1001 + ["yes", "no"], {"yes", "no"}),
        ([-1] * 1001 + [1], {"-1", "1"}),
        ([-1, 0, 1], {"-1", "0", "1"}),
        ([-2, -1, 0, 1, 2], {"-2", "-1", "0", "1", "2"}),
        (["-", "+"], {"-", "+"}),
    ],
)
def test_the_other_labels_say_what_minus_one_means(tmp_path, cells, classes):
    assert set(load(save(tmp_path / "rows", column(*cells)), ONE).labels) == classes


def test_dev_is_split_at_the_mark_that_train_was(tmp_path):
    train, dev = save(tmp_path / "a", column("a;b", "b")), save(tmp_path / "b", column("c, d"))
    assert load(train, SET, dev=dev).dev.extra_labels == ("c, d",)


def test_a_number_among_names_stands_for_no_label(read):
    with pytest.raises(UsageError, match="the label '1' is not in --labels"):
        read(column("a", "b", "1"), ONE, ["a", "b"])


def test_vectors_of_two_bits(read):
    rows = read(column("[0, 1]", "[1, 0]", "[1, 1]"), SET, ["a", "b"])
    assert [row.labels for row in rows] == [("b",), ("a",), ("a", "b")]


@pytest.mark.parametrize(
    ("name", "numbers"),
    [("thousands.csv", [950.5, 1200, 480, 2450]), ("three-decimals.csv", [3.8, 4.25, 2.125, 0.5])],
)
def test_the_column_says_what_marks_decimals(name, numbers):
    assert [row.extra for row in rows_of(FILES / name, NUMBER)] == numbers


def test_the_decimal_mark_may_show_late_or_only_in_train(tmp_path, read):
    assert read(column(*["1.200"] * 1001, "0,5"), NUMBER)[0].extra == 1200
    assert [row.extra for row in read(column("1,200", "1,234,567.5"), NUMBER)] == [1200, 1234567.5]
    dev = load(FILES / "thousands.csv", NUMBER, dev=save(tmp_path / "dev", column("3.100"))).dev
    assert dev.targets([0]).item() == 3100


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_files_of_one_split_cannot_differ_on_what_a_dot_means(tmp_path, names):
    doubtful = save(tmp_path / f"{names[0]}.csv", column("1.200", "2.450"))
    other = tmp_path / f"{names[1]}.csv"
    save(other, column("0.5"))
    assert sorted(row.extra for row in rows_of(tmp_path / "*.csv", NUMBER)) == [0.5, 1.2, 2.45]
    save(other, column("0,5"))
    with pytest.raises(UsageError, match="may be for thousands or decimals") as error:
        rows_of(tmp_path / "*.csv", NUMBER)
    assert str(error.value).startswith(doubtful)


def test_a_total_is_named_and_the_range_is_shown(capsys):
    found = audit.audit(load(FILES / "total-row.csv", NUMBER, dev_fraction=0))
    assert "line 14 is the total" in capsys.readouterr().err
    assert found.to_json()["targets"] == {"train": {"smallest": 1.5, "median": 3, "largest": 5.5}}
    assert ["largest target", "5.5"] in found.cells()


# Nothing is dropped unsaid


def test_a_query_and_its_passage_are_a_pair():
    row = rows_of(FILES / "query-passage.csv")[0]
    assert (row.text, row.pair) == ("when did the lamp arrive", "The kettle arrived on Monday")


def test_unused_text_is_named_and_counts_as_a_warning(audited):
    said = audited(FILES / "two-text-columns.csv", "--task", "classify", "--dev-fraction", 0)
    assert "the text in 'title' is not read" in said
    assert "No warnings" not in said


@pytest.mark.parametrize(
    ("bad", "known"), [("late, and broken,neg\n", ()), ("late,neg\n", ("pos", "mixed"))]
)
def test_skipping_may_not_drop_a_class(read, bad, known):
    content = "text,label\n" + "fine,pos\nso so,mixed\n" * 3 + bad * 3
    for skip in (True, False):
        with pytest.raises(UsageError, match="would drop every row of neg") as error:
            read(content, ONE, known, skip_bad_rows=skip)
        assert "--skip-bad-rows" not in str(error.value)


def test_empty_rows_keep_their_places(tmp_path):
    assert [bool(text) for text in texts(FILES / "empty-row.xlsx")] == [True, False, True]
    assert texts(save(tmp_path / "rows", "id,text\n1,a\n,\n\n3,c\n,\n")) == ["a", "", "c"]


def test_a_csv_of_one_column():
    path = FILES / "one-column.csv"
    with pytest.raises(UsageError, match="Add --header if 'Feedback'"):
        texts(path)
    wanted = ["the parcel was late", "lovely watch, well packed", "two lines\nin one cell"]
    assert texts(path, header=True) == wanted
    assert texts(path, header=False) == ["Feedback", *wanted]


def test_the_advised_separator_works(audited):
    said = audited(FILES / "joined-by-hash.csv")
    assert "--label-separator '#'" in said
    assert "classify" not in said
    assert set(whole("joined-by-hash.csv", SET, label_separator="#").labels) == TOPICS


def test_capitals_that_the_model_lacks(vocabularies):
    found = audit.audit(load(FILES / "capitals.csv", ONE, vocabularies[CHINESE]))
    assert any("Add --lowercase" in warning for warning in found.warnings())


def test_control_characters_are_shown_escaped(audited, capsys):
    said = audited(FILES / "escapes.jsonl", "--task", "classify") + capsys.readouterr().out
    assert r"\x1b[2Jwiped" in said
    assert "\x1b" not in said
    assert "two\nlines" not in said


# Nested and printed values


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("choices.csv", TOPICS),
        ("fasttext.txt", TOPICS),
        ("numpy-list.csv", {"billing", "delivery", "children's goods"}),
    ],
)
def test_three_labels(name, names):
    split = whole(name, SET)
    assert set(split.labels) == names
    assert split.text(0).startswith("About my")


@pytest.mark.parametrize(
    "text",
    [
        "('a', \"b's, c\")",
        "{'a', \"b's, c\"}",
        "['a'\n \"b's, c\"]",
        "array(['a', \"b's, c\"], dtype=object)",
        "[np.str_('a'), np.str_(\"b's, c\")]",
        'c("a", "b\'s, c")',
    ],
)
def test_printed_lists(text):
    assert printed.parse(text) == ["a", "b's, c"]


@pytest.mark.parametrize("cell", ["['a', 'b", "['a' 'b' ... 'z']", '{"a": [1, 2]}', "[['a', 'b']]"])
def test_a_printed_value_is_never_split_at_its_commas(read, cell):
    with pytest.raises(UsageError, match="line 2"):
        read(column(cell), SET)


def test_a_printed_array_of_floats():
    with pytest.raises(UsageError, match="multi-hot vector of 3"):
        rows_of(FILES / "multi-hot-floats.csv", SET)
    rows = rows_of(FILES / "multi-hot-floats.csv", SET, sorted(TOPICS))
    assert [row.labels for row in rows[1:3]] == [("delivery",), ("billing", "quality")]


@pytest.mark.parametrize(
    "flags",
    [{}, {"text_column": "data.text"}, {"label_column": ("annotations.0.result.value.choices",)}],
)
def test_label_studio(flags):
    assert counts(whole("label-studio.json", ONE, **flags)) == {"Negative": 30, "Positive": 30}


def test_a_task_without_an_annotation_is_left_out_but_predicted(tmp_path):
    tasks = json.loads((FILES / "label-studio.json").read_text())[:3]
    tasks[1]["annotations"][0]["was_cancelled"] = True
    path = save(tmp_path / "tasks", json.dumps(tasks))
    assert (len(rows_of(path)), len(texts(path))) == (2, 3)


def test_paths_reach_into_objects_and_printed_cells(read):
    nested = {"text": "some words", "tags": [{"name": "a"}, {"name": "b"}]}
    flags = {"text_column": "post.text", "label_column": ("post.tags.name",)}
    for content in ([{"post": nested}], delimited([("id", "post"), (1, json.dumps(nested))])):
        assert labelled(read(content, SET, **flags)) == [("some words", "a", "b")]
    with pytest.raises(UsageError, match=r"columns are: .*post\.text"):
        read([{"post": nested}], NONE)


def test_a_rejected_row_does_not_have_its_label():
    records = runs.lines(FILES / "rejected.jsonl")
    accepted = Counter(record["label"] for record in records if record["answer"] == "accept")
    one, several = whole("rejected.jsonl", ONE), whole("rejected.jsonl", SET)
    assert counts(one) == counts(several) == accepted
    assert (len(one), len(several)) == (accepted.total(), len(records))


def test_a_folder_for_each_class():
    assert counts(whole("folder-per-class", ONE)) == {"neg": 12, "pos": 12}
    first = (FILES / "folder-per-class/neg/0_2.txt").read_text().strip()
    assert texts(FILES / "folder-per-class")[0] == first


def test_data_frames(read):
    frame = json.loads((FILES / "pandas-columns.json").read_text())
    rows = list(zip(*(map(str, cells.values()) for cells in frame.values()), strict=True))
    assert labelled(rows_of(FILES / "pandas-columns.json")) == rows
    assert labelled(read([{"columns": [*frame], "data": rows}])) == rows
    assert (
        labelled(read([{n: dict(zip(frame, r, strict=True)) for n, r in enumerate(rows)}])) == rows
    )


# Tags


@pytest.mark.parametrize(
    "name",
    [
        *("spans-doccano.jsonl", "spans-label-studio.csv", "spans-cluener.json"),
        *("word-per-row.csv", "suffix-tags.conll", "comments.conll", "space-as-word.txt"),
    ],
)
def test_sixty_sentences_with_two_spans_each(name, capsys):
    corpus = load(FILES / name, TAG, dev_fraction=0)
    split = corpus.train
    assert (len(split), list(counts(split).values())) == (60, [60, 60])
    assert corpus.schema.tagging.columns[0].scheme == "BIO"
    assert "#" not in arrays.words(split, 0)
    assert "warning" not in capsys.readouterr().err


def test_inclusive_ends():
    (tags,) = arrays.tags(whole("spans-cluener.json", TAG), 0)
    assert tags == ["B-name", "I-name", "I-name", *"OOOO", "B-address", "I-address", "O"]


def test_spans_that_tags_cannot_express_are_counted(tmp_path, capsys):
    spans = [[0, 7, "PER"], [4, 7, "LOC"], [13, 16, "LOC"]]
    path = save(tmp_path / "rows", [{"text": "Ann Lee left Oslo", "label": spans}])
    assert arrays.tags(load(path, TAG).train, 0) == [["B-PER", "I-PER", "O", "B-LOC"]]
    said = capsys.readouterr().err
    assert "1 of 3 spans overlap" in said
    assert "1 of 3 spans start or end inside a word" in said


def test_a_span_is_checked_against_its_quoted_text(read):
    def row(start):
        span = {"start": start, "end": start + 3, "text": "Ann", "labels": ["PER"]}
        return [{"text": "😀 Ann left", "label": [span]}]

    for start in (2, 3):  # In characters, and in a browser's units.
        assert read(row(start), TAG)[0].extra.tags == {"tags": ["O", "B-PER", "O"]}
    with pytest.raises(UsageError, match="'Ann' is not at 6 to 9"):
        read(row(6), TAG)


def test_sentence_numbers_in_json_lines(read):
    words = [{"sentence_id": n // 2, "words": "word", "labels": "O"} for n in range(4)]
    assert [row.text for row in read(words, TAG)] == ["word word"] * 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n,Field", "\n,,,\n,Field"),
        (",O\n", ",O\n\n"),
        (",", ", "),
        ("Sentence #", "sep=,\nSentence #"),
    ],
)
def test_the_sentence_column_outweighs_blank_lines(read, old, new):
    path = FILES / "word-per-row.csv"
    changed = read(path.read_text().replace(old, new), TAG)
    assert [row.extra for row in changed] == [row.extra for row in rows_of(path, TAG)]


def test_spans_after_columns_of_numbers(read):
    spans = json.dumps([{"start": 0, "end": 3, "labels": ["PER"]}])
    rows = read(delimited([("n", "m", "label", "text"), *[(1, 2, spans, "Ann left it")] * 3]), TAG)
    assert [row.extra.tags for row in rows] == [{"tags": ["B-PER", "O", "O"]}] * 3


def test_nested_tags_are_not_taken_unasked():
    with pytest.raises(UsageError, match=r"column 2 or 3\. Choose with --label-column"):
        whole("two-tag-columns.tsv", TAG)
    assert whole("two-tag-columns.tsv", TAG, label_column=("2",)).label_counts.sum() == 120


def test_a_single_document_is_split_by_sentence():
    assert len(load(FILES / "one-docstart.conll", TAG).dev) == 6


# The wrong task


@pytest.mark.parametrize(
    ("name", "task"), [("two-text-columns.csv", "classify"), ("suffix-tags.conll", "tag")]
)
def test_the_task_is_inferred_unless_one_is_given(audited, name, task):
    assert f"Task: {task}" in audited(FILES / name)
    assert f"Task: {task}" not in audited(FILES / name, "--task", "multilabel")
