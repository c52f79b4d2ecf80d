"""Tables that pandas and R save with their default settings, which add an index."""

import io

import pandas as pd
import pytest

from tests.data.reading import NONE, NUMBER, ONE, SET, labelled, rows_of
from trainer.data.rows import Findings
from trainer.errors import UsageError

TEXTS = ["I loved it, truly", "a dull slow story", "good", "see it twice", "what a cast", "so so"]
WRITERS = {
    "csv": lambda frame, path, **options: frame.to_csv(path, **options),
    "tsv": lambda frame, path, **options: frame.to_csv(path, sep="\t", **options),
    "xlsx": lambda frame, path, **options: frame.to_excel(path, **options),
}
INDEXES = {
    "counting": range(6),
    "shuffled": [4, 0, 17, 3, 2, 9],
    "ids": [f"doc-{n}" for n in range(6)],
    "dates": pd.date_range("2020-01-01", periods=6),
    "two levels": pd.MultiIndex.from_product([range(2), range(3)]),
}


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    def path_of(frame, **options):
        WRITERS[request.param](frame, path := tmp_path / f"rows.{request.param}", **options)
        return path

    return path_of


def texts(path, **flags):
    return [row.text for row in rows_of(path, NONE, **flags)]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("name", ["text", "Customer feedback", 0])
def test_one_column_beside_an_index(saved, name, index):
    path = saved(pd.DataFrame({name: TEXTS}, INDEXES[index]))
    assert texts(path) == texts(path, header=True) == TEXTS


@pytest.mark.parametrize("index", [[0, 1, 2, 0, 1, 2], list("abcdef")])
def test_any_index_beside_a_usual_name(saved, index):
    assert texts(saved(pd.DataFrame({"text": TEXTS}, index))) == TEXTS


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("labels", ["ababab", "010011"])
def test_columns_without_names(saved, index, labels):
    rows = list(zip(TEXTS, labels, strict=True))
    path = saved(pd.DataFrame(rows), index=index)
    assert labelled(rows_of(path)) == rows
    by_number = {"text_column": str(int(index)), "label_column": (str(index + 1),)}
    assert labelled(rows_of(path, **by_number)) == rows


@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table"])
def test_json_of_columns_without_names(read, orient):
    rows = list(zip(TEXTS, "ababab", strict=True))
    assert labelled(read(pd.DataFrame(rows).to_json(orient=orient))) == rows
    uneven = ["a text that is far longer than the others", "good", "so so"]
    assert [row.text for row in read(pd.DataFrame(uneven).to_json(orient=orient), NONE)] == uneven


@pytest.mark.parametrize(
    "write",
    [
        pd.DataFrame.to_csv,
        pd.DataFrame.to_parquet,
        lambda frame, path: pd.read_csv(io.StringIO(frame.to_csv())).to_csv(path),
    ],
)
def test_a_shuffled_index_is_no_target(tmp_path, write):
    frame, path = pd.DataFrame({"text": TEXTS}, INDEXES["shuffled"]), tmp_path / "rows"
    write(frame, path)
    with pytest.raises(UsageError, match="no column that looks like labels"):
        rows_of(path, NUMBER)
    write(frame.assign(verdict=(targets := [1, 5, 2, 9, 4, 3])), path)
    assert [row.extra for row in rows_of(path, NUMBER)] == targets


def test_the_header_is_reported_and_can_be_refused(saved):
    path, findings = saved(pd.DataFrame({"chunk": TEXTS})), Findings()
    rows_of(path, NONE, findings=findings)
    assert " 1 is taken for its header; see --no-header" in findings.layouts[0]
    assert texts(path, header=False) == ["chunk", *TEXTS]


def test_unusual_names_beside_an_index(saved):
    frame = pd.DataFrame({"Wortlaut": TEXTS, "Art": list("ababab")})
    assert len(rows_of(saved(frame), ONE)) == 6


def test_a_first_row_without_labels_is_no_header(read):
    content = "\tgood\n" + "".join(f"{n % 2}\t{text}\n" for n, text in enumerate(TEXTS))
    rows = read(content, SET, text_column="1", label_column=("0",))
    assert [row.text for row in rows] == ["good", *TEXTS]


@pytest.mark.parametrize("title", [",Survey", "Survey,", "Survey,\nof May,"])
def test_a_title_is_no_header(read, title):
    content = f"{title}\nNr,Wortlaut\n" + "".join(f"{n},{t}\n" for n, t in enumerate(TEXTS[1:]))
    assert [row.text for row in read(content, NONE)] == TEXTS[1:]


@pytest.mark.parametrize("name", ["text", "Customer feedback", 0])
@pytest.mark.parametrize(
    "edit",
    [
        lambda content: "Survey of May,\n,\n" + content,
        lambda content: "# Exported: 2020-01-01\n" + content,
        lambda content: ",Group one\n" + content,
        lambda content: content.replace("\n", ",\n"),
    ],
)
def test_a_frame_that_was_edited_after_saving(read, name, edit):
    content = edit(pd.DataFrame({name: TEXTS}).to_csv())
    assert [row.text for row in read(content, NONE)] == TEXTS


def test_an_empty_first_text_is_no_header(read):
    content = pd.DataFrame(["", *TEXTS]).to_csv(header=False)
    assert [row.text for row in read(content, NONE)] == ["", *TEXTS]


def test_a_zero_among_the_texts_is_no_header(tmp_path):
    wanted = [*TEXTS[:2], "0", *TEXTS[2:]]
    pd.DataFrame(wanted).to_excel(path := tmp_path / "rows.xlsx", index=False, header=False)
    assert texts(path) == wanted


@pytest.mark.parametrize("above", ["", "no label here,\n"])
@pytest.mark.parametrize("label", ["question", "late"])
def test_an_empty_text_beside_a_label_is_no_header(read, above, label):
    content = f"{above},{label}\n" + "".join(f"order {n} is late,{label}\n" for n in range(6))
    assert len(read(content, SET)) == content.count("\n")


def test_texts_that_all_have_commas_and_quotes(saved):
    wanted = [f'She said "{text}", and left' for text in TEXTS]
    assert texts(saved(pd.DataFrame(wanted), header=False)) == wanted


def test_a_sheet_of_one_column_warns_of_a_likely_header(tmp_path):
    frame, findings = pd.DataFrame({"Customer feedback": TEXTS[:2]}), Findings()
    frame.to_excel(path := tmp_path / "rows.xlsx", index=False)
    assert len(rows_of(path, NONE, findings=findings)) == 3
    assert findings.warnings == [
        (0, "'Customer feedback' is read as a text. If it is a header, add --header.")
    ]
    assert texts(path, header=True) == TEXTS[:2]


def test_write_csv_of_r(read):
    content = '"","x"\n' + "".join(f'"{n}","{text}"\n' for n, text in enumerate(TEXTS, 1))
    assert [row.text for row in read(content, NONE)] == TEXTS


def test_texts_that_begin_with_a_quoted_number(read):
    for lines in (["Classics", '"1984" rocks'], ['"a"b"', '"1" "b']):
        assert [row.text for row in read("\n".join(lines), NONE)] == lines


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", " \t,")
@pytest.mark.parametrize("width", [1, 2])
def test_write_table_of_r_has_no_header_cell_for_its_row_names(read, mark, width, end):
    rows = [("text", "label")[:width], *((n, t, "a")[: width + 1] for n, t in enumerate(TEXTS, 1))]
    content = "".join(mark.join(f'"{cell}"' for cell in row) + end for row in rows)
    with pytest.raises(UsageError, match=r"row names.*write\.csv"):
        read(content, NONE)
