"""What a file leaves open stops the command, which names a flag that then settles it."""

import pytest

from tests.data.reading import NUMBER, ONE, SET, delimited, load, rows_of, save
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError


def column(*cells):
    return delimited([("text", "label"), *((f"row {n} here", c) for n, c in enumerate(cells))], ";")


def labels(rows):
    return [name for row in rows for name in row.labels]


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(
    ("cells", "schema", "flag"),
    [
        (["7", "1.200"], NUMBER, "--decimal-mark"),
        (["7", "1,200"], NUMBER, "--decimal-mark"),
        (["0,5", "1.200", "0.5"], NUMBER, "--decimal-mark"),
        ([0, -1, 1, 2], ONE, "--minus-one"),
        ([0, -1], ONE, "--minus-one"),
        (["Spam", "spam", "ham"], ONE, "--label-case"),
        (["Spam", "ham,SPAM"], SET, "--label-case"),
    ],
)
def test_a_doubt_names_its_line_and_is_never_skipped(read, cells, schema, flag, skip):
    with pytest.raises(UsageError, match=f"rows, line 3: .*{flag}"):
        read(column(*cells), schema, skip_bad_rows=skip)


@pytest.mark.parametrize(("mark", "values"), [(".", [1.2, 2450]), (",", [1200, 2.45])])
def test_the_decimal_mark(read, mark, values):
    assert [
        row.extra for row in read(column("1.200", "2,450"), NUMBER, decimal_mark=mark)
    ] == values


def test_minus_one(read):
    assert labels(read(column(0, -1, 1, 2), minus_one="label")) == ["0", "-1", "1", "2"]
    assert labels(read(column(0, -1, 1), minus_one="unlabelled")) == ["0", "1"]


def test_case_is_settled_over_all_the_files_of_a_split(tmp_path):
    save(tmp_path / "a.csv", column("Spam", "ham"))
    save(tmp_path / "b.csv", column("spam", "ham"))
    with pytest.raises(UsageError, match=r"b\.csv, line 2: the labels 'Spam' and 'spam'"):
        rows_of(tmp_path / "*.csv")
    assert labels(rows_of(tmp_path / "*.csv", label_case="merge")) == ["Spam", "ham"] * 2
    assert labels(rows_of(tmp_path / "*.csv", label_case="keep")) == ["Spam", "ham", "spam", "ham"]


@pytest.mark.parametrize(
    ("train", "dev", "flags"),
    [(["Spam", "ham"], "SPAM", {"label_case": "merge"}), ([0, 1], -1, {"minus_one": "unlabelled"})],
)
def test_dev_is_held_against_train(tmp_path, train, dev, flags):
    files = save(tmp_path / "train", column(*train)), save(tmp_path / "dev", column(dev, train[1]))
    with pytest.raises(UsageError, match="dev, line 2"):
        load(files[0], ONE, dev=files[1])
    assert load(files[0], ONE, dev=files[1], read=ReadSettings(**flags)).dev.extra_labels == ()


@pytest.mark.parametrize("before", [0, 3000])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Bardzo dobra książka, polecam każdemu. Obsługa była miła, a jedzenie świeże"),
        ("cp1254", "Bu ürün çok güzel, teşekkür ederim. Kargo hızlı geldi"),
        ("cp1253", "Το φαγητό ήταν πολύ καλό και θα ξαναπάμε"),
        ("koi8-r", "Это очень хороший ресторан и мы придём ещё"),
    ],
)
def test_any_code_page_is_found_wherever_its_letters_begin(read, encoding, text, before):
    rows = [("text", "label"), *[("the parcel came late again", "a")] * before, (text, "b")]
    assert read(delimited(rows).encode(encoding))[-1].text == text


@pytest.mark.parametrize("text", ["price +AKM-5 only +ACI-x+ACI-", "~{abcd~} x"])
def test_ascii_is_never_taken_for_an_escaped_encoding(read, text):
    assert read(f"text,label\n{text},a\n")[0].text == text


@pytest.mark.parametrize("text", ["Müller fährt über die Straße", "这家餐厅的服务很好"])
def test_utf_8_with_a_damaged_byte_is_not_read_as_a_code_page(read, text):
    content = ("text,label\n" + f"{text},a\n" * 20).encode() + b"x\xff y,b\n"
    with pytest.raises(UsageError, match="--encoding utf-8"):
        read(content)
    with pytest.raises(UsageError, match="line 22: its text has bytes"):
        read(content, encoding="utf-8")
