import pytest

from tests.data.reading import NONE, NUMBER, ONE, SET, delimited, labelled, rows_of, save
from trainer.data import labels, sources
from trainer.errors import UsageError

NAMES = ("sport", "world news", "tech")
WANTED = [("first text", "sport", "tech"), ("second text",), ("third text", "world news")]


def table(*cells):
    return delimited([("text", "labels"), *zip((row[0] for row in WANTED), cells, strict=True)])


@pytest.mark.parametrize(
    "cells",
    [
        ("sport,tech", "", "world news"),
        ("sport; tech;", " ", "world news"),
        ("sport|tech|sport", "", "world\xa0news"),
        ("sport，tech", "", "world news"),
        ('["sport", "tech"]', "[]", '["world news"]'),
        ("['sport', 'tech']", "[]", "['world news']"),
        ("['sport' 'tech']", "[]", "['world news']"),
        ("[sport, tech]", "[]", "[world news]"),
    ],
)
@pytest.mark.parametrize("known", [(), NAMES])
def test_labels_in_one_cell(read, cells, known):
    assert labelled(read(table(*cells), SET, known)) == WANTED


@pytest.mark.parametrize(
    "cells",
    [
        ("0,2", "", "1"),
        ("0 2", "", "1.0"),
        ("[0, 2]", "[]", "[1]"),
        ("[1, 0, 1]", "[0, 0, 0]", "[0, 1, 0]"),
        ("sport tech", "", "world news"),
    ],
)
def test_forms_that_need_the_label_names(read, cells):
    assert labelled(read(table(*cells), SET, NAMES)) == WANTED


@pytest.mark.parametrize(("on", "off"), [("1", "0"), ("1.0", ""), ("TRUE", "FALSE"), ("x", "")])
def test_one_column_for_each_label(read, on, off):
    rows = [
        (n, row[0], *(on if name in row else off for name in NAMES)) for n, row in enumerate(WANTED)
    ]
    content = delimited([("id", "comment_text", *NAMES), *rows])
    assert labelled(read(content, SET)) == WANTED
    assert labelled(read(content, SET, label_column=("tech", "2")))[0][1:] == ("tech", "sport")
    assert labelled(read(content, SET, known=["tech"]))[0] == ("first text", "tech")


def test_a_rare_label_whose_column_starts_blank(read):
    rows = read("text,a,b\n" + "some words,x,\n" * 1500 + "more words,,x\n", SET)
    assert (rows[0].labels, rows[-1].labels) == (("a",), ("b",))


def test_one_hot_columns_and_a_multi_hot_map(read):
    assert labelled(read("text,cat,dog\nit purrs,1,0\nit barks,0,1\n")) == [
        ("it purrs", "cat"),
        ("it barks", "dog"),
    ]
    assert read([{"text": "t", "labels": {"a": 1, "b": False}}], SET)[0].labels == ("a",)


def test_numbers_are_names_where_the_labels_are_numbers(read):
    assert read("text,label\nsome words,1\n", ONE, known=["2", "1"])[0].labels == ("1",)


def test_separators_inside_labels(read):
    content = table("Food, Drink|Sport", "", "Food, Drink")
    with pytest.raises(UsageError, match=r"line 2: .*both ',' and '\|'.*--label-separator"):
        read(content, SET)
    for rows in (
        read(content, SET, label_separator="|"),
        read(content, SET, ["Food, Drink", "Sport"]),
    ):
        assert [row.labels for row in rows] == [("Food, Drink", "Sport"), (), ("Food, Drink",)]
    assert read(content, SET, label_separator="none")[0].labels == ("Food, Drink|Sport",)


@pytest.mark.parametrize(
    ("cell", "kind", "known", "cause"),
    [
        ("Sport", SET, NAMES, "'Sport' is not in --labels. Did you mean sport?"),
        ("3", SET, NAMES, "no label 3: --labels numbers them 0 to 2"),
        ("[0, 1, 0]", SET, (), "multi-hot vector of 3"),
        ("0,2", ONE, NAMES, "exactly one"),
        ("", ONE, (), "no label"),
        ("#N/A", ONE, (), "error value"),
        ("nan", NUMBER, (), "not a finite number"),
        ("1e39", NUMBER, (), "not a finite number"),
        ("", NUMBER, (), "not a finite number"),
        ("1,234", NUMBER, (), "thousands or decimals"),
    ],
)
def test_a_wrong_label_is_a_bad_row(read, cell, kind, known, cause):
    with pytest.raises(UsageError) as error:
        read(delimited([("text", "label"), ("some words", cell)]), kind, known)
    assert "rows, line 2: " in str(error.value)
    assert cause in str(error.value)


def test_numbers_as_people_write_them(read):
    rows = read("text;score\na;3,5\nb; 4 \nc;-1e-1\nd;２.５\ne;0,125\n", NUMBER)
    assert [row.extra for row in rows] == [3.5, 4, -0.1, 2.5, 0.125]


@pytest.mark.parametrize(
    "header", ["text,text_pair", "Sentence1,Sentence2", "premise,hypothesis", "text_a,text_b"]
)
@pytest.mark.parametrize("kind", [SET, ONE, NUMBER, NONE])
def test_pairs_by_their_usual_names(read, header, kind):
    (row,) = read(f"{header},label\nthe one,the other,1\n", kind)
    assert (row.text, row.pair) == ("the one", "the other")


def test_naming_the_text_alone_leaves_the_pair_out(read):
    assert read("sentence1,sentence2\none,two\n", NONE, text_column="sentence2")[0][:2] == (
        "two",
        None,
    )


def test_flags_take_names_or_numbers(read):
    content = "who,a,b,c,key\nann,first text,second text,yes,k1\n"
    (row,) = read(
        content,
        text_column="2",
        pair_column="A",
        label_column=("c",),
        id_column="4",
        group_column="who",
    )
    assert row[:4] == ("second text", "first text", "k1", ("yes",))
    assert "ann" in row.group


def test_the_group_column_is_not_taken_for_the_labels_and_may_be_a_text(read):
    content = "sentence1,sentence2,who,verdict\n" + "a b,c d,ann,yes\na b,e f,ann,no\n" * 2
    assert read(content, group_column="who")[0].labels == ("yes",)
    rows = read(content, group_column="sentence1", label_column=("verdict",))
    assert (rows[1].text, rows[1].group) == ("a b", rows[0].group)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("review,comment,label\na b,c d,x\n", {}, "text in 'review' or 'comment'.*--text-column"),
        ("one two three\tfour five six\tx\n" * 3, {}, "column 0 or column 1.*--pair-column"),
        ("text,topic,sentiment\na b,x,y\n", {}, "'topic' or 'sentiment'.*--label-column"),
        ("id,text\n1,a b\n", {}, "no column that looks like labels.*0 id, 1 text"),
        ("text,label\na,b\n", {"text_column": "txet"}, "no column 'txet'.*Did you mean text?"),
        ("text,label\na,b\n", {"text_column": "7"}, "no column '7'"),
        ("text,label\na,b\n", {"text_column": "0", "label_column": ("0",)}, "taken already"),
        ("a b;c,d\ne f;g,d\n", {}, "both ',' and ';'.*--delimiter"),
        ("just a line\nand another\n", {}, "one column, so no labels"),
        ("text,label\na,b\n", {"delimiter": "ab"}, "--delimiter takes one character"),
        ("text,label\na,b\n", {"encoding": "latin-99"}, "--encoding takes"),
    ],
)
def test_doubt_names_its_cause_and_the_flag(read, content, flags, message):
    with pytest.raises(UsageError, match=message):
        read(content, **flags)


def test_flags_overrule_what_is_detected(read):
    assert len(read("text,label\nthis is a text,b\n", header=False, text_column="0")) == 2
    assert labelled(read("wording:sort\nan odd file:x\n", delimiter=":", header=True)) == [
        ("an odd file", "x")
    ]
    assert read('text,label\n"Hi" he said,a\n', quotes=False)[0].text == '"Hi" he said'
    assert read("a\tb\nc\td\n", NONE, delimiter="none")[0].text == "a\tb"


def test_the_labels_file(tmp_path):
    def names(content):
        return labels.read_names(sources.find(save(tmp_path / "labels", content))[0], None)

    assert names(" b \r\n甲\r\n\r\n".encode("utf-16")) == ("b", "甲")
    with pytest.raises(UsageError, match="line 3: 'a' is on line 1 too"):
        names("a\nb\na\n")
    with pytest.raises(UsageError, match="is empty"):
        names("\n")


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    save(tmp_path / "train.csv", "")
    with pytest.raises(UsageError, match=r"Did you mean .*train\.csv"):
        rows_of(tmp_path / "trian.csv")
