"""Files of tagged sentences, what is read from them, and what is refused."""

import json

import pytest

from tests import runs, support
from tests.data.reading import load, rows_of, save
from trainer.data import audit, stream
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError
from trainer.tasks.tag.columns import ColumnFlags
from trainer.tasks.tag.schema import Sentences
from trainer.tasks.tag.tagging import Column, Tagging

TAGS = Sentences()
PLAIN = '#\tO\nAnn\tB-PER\nLee\tI-PER\n\n"\tO\n#tag\tO\n,\tO\nOslo\tB-LOC\n\n'
EXPECTED = [
    (["#", "Ann", "Lee"], ["O", "B-PER", "I-PER"]),
    (['"', "#tag", ",", "Oslo"], ["O", "O", "O", "B-LOC"]),
]
MODEL = Tagging((Column("tags", ("B-PER", "O"), "BIO"),))


def universal(*words, more=()):
    """Lines of CoNLL-U from (id, form, upos, xpos)."""
    lines = (
        [number, form, "_", upos, xpos, *"_____", *(column[at] for column in more)]
        for at, (number, form, upos, xpos) in enumerate(words)
    )
    return "".join("\t".join(cells) + "\n" for cells in lines) + "\n"


THREE = [("1", "Ann", "PROPN", "NNP"), ("2", "tried", "VERB", "VBD"), ("3", "going", "VERB", "VBG")]
PROPOSITIONS = universal(
    *THREE, more=[("_", "try.01", "go.02"), ("ARG0", "V", "ARG1"), ("ARG0", "_", "V")]
) + universal(THREE[0], more=[("_",), ("",)])


def read(tmp_path, content, feature_column=(), predicate_column=None, **flags):
    schema = Sentences(flags=ColumnFlags(feature_column, predicate_column))
    return rows_of(save(tmp_path / "rows", content), schema, **flags)


def tagged(rows):
    return [(list(r.extra.words), *map(list, r.extra.tags.values())) for r in rows]


def quoted(mark):
    return PLAIN.replace('"', '""""').replace(",", '","').replace("\t", mark)


FORMS = {
    "tabs": PLAIN,
    "spaces": PLAIN.replace("\t", "   "),
    "no last blank line": PLAIN.rstrip(),
    "white space between sentences": PLAIN.replace("\n\n", "\n\t\n \u3000\n"),
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "more columns": PLAIN.replace("\t", " NN I-NP "),
    "documents": "-DOCSTART- -X- O\n\n" + PLAIN.replace("\t", " "),
    "comments": "# id 7 domain=en\n" + PLAIN.replace('\n"', '\n# text = " #tag\n"'),
    "a header": "Token\tTag\n" + PLAIN,
    "numbered": "1\t#\tO\n2\tAnn\tB-PER\n3\tLee\tI-PER\n\n"
    '# two\n1\t"\tO\n2\t#tag\tO\n3\t,\tO\n4\tOslo\tB-LOC\n',
    "a spreadsheet's CSV": quoted(",").replace("\n\n", "\n,\n"),
    "a spreadsheet's TSV": PLAIN.replace('"', '""""'),
    "JSON Lines": [{"tokens": words, "tags": tags} for words, tags in EXPECTED],
    "Hugging Face": [{"tokens": w, "pos_tags": [0] * len(w), "ner_tags": t} for w, t in EXPECTED],
    "a sentence a line": "tokens\ttags\n"
    + "".join(f"{json.dumps(words)}\t{' '.join(tags)}\n" for words, tags in EXPECTED),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_sentences(tmp_path, form):
    assert tagged(read(tmp_path, FORMS[form])) == EXPECTED


def test_a_first_word_and_its_lemma_are_no_header(tmp_path):
    assert tagged(read(tmp_path, "Words\tword\tNNS\n")) == [(["Words"], ["NNS"])]


def test_documents_are_groups(tmp_path):
    rows = read(tmp_path, 2 * ("-DOCSTART-\tO\n\n" + PLAIN))
    assert rows[0].group == rows[1].group != rows[2].group == rows[3].group
    assert [row.line for row in rows] == [3, 7, 14, 18]


def test_conllu(tmp_path):
    first = [("1-2", "can't", "_", "_"), ("1", "ca", "AUX", "MD"), ("2", "n't", "PART", "RB")]
    first += [("2.1", "go", "VERB", "VB"), ("3", "# 1", "SYM", "NN")]
    text = f"# newdoc\n# sent_id = a\n{universal(*first)}# newdoc id = 2\n{universal(*THREE)}"
    assert tagged(read(tmp_path, text))[0] == (["ca", "n't", "# 1"], ["AUX", "PART", "SYM"])
    one, two = read(tmp_path, text, label_column=("XPOS", "3"), feature_column=("lemma",))
    assert one.extra.tags == {"xpos": ["MD", "RB", "NN"], "upos": ["AUX", "PART", "SYM"]}
    assert one.extra.features == {"lemma": ["_"] * 3}
    assert (one.id, two.id) == ("a", None)
    assert one.group != two.group


def test_each_predicate_is_a_row(tmp_path):
    rows = read(tmp_path, PROPOSITIONS)
    assert [(row.text, row.extra.predicate, row.extra.tags) for row in rows] == [
        ("Ann [tried] going", 1, {"roles": ["ARG0", "V", "ARG1"]}),
        ("Ann tried [going]", 2, {"roles": ["ARG0", "_", "V"]}),
    ]
    assert rows[0].group == rows[1].group is not None
    assert len(read(tmp_path, PROPOSITIONS, label_column=("upos",))) == 2
    assert load(tmp_path / "rows", TAGS, dev_fraction=0).labels == ("ARG0", "ARG1")


def test_roles_in_brackets(tmp_path):
    text = "The - (A0*\nbig - *\ndog - *)\nran run (V*)\n. - *\n\nYes -\n"
    (row,) = read(tmp_path, text, predicate_column="1")
    assert row.extra.tags == {"roles": ["B-A0", "I-A0", "I-A0", "B-V", "O"]}
    with pytest.raises(UsageError, match="line 5: the bracket of A1 is never closed"):
        read(tmp_path, text.replace(". - *", ". - (A1*"), predicate_column="1")


def test_numbers_stand_for_the_tags_of_labels(tmp_path):
    rows = [{"tokens": ["a", "b"], "ner_tags": [1, 0]}]
    assert tagged(read(tmp_path, rows, known=("O", "B-X"))) == [(["a", "b"], ["B-X", "O"])]


ONE = {"tokens": ["a", "b"], "tags": ["O", "B-X"]}
SWAPPED = "".join(f"O\tword{number}\n" for number in range(30))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (PLAIN.replace("Lee\tI-PER", "Lee"), {}, "line 3: it has 1 column, and other lines have 2"),
        (PLAIN + "lone\n", {}, "line 10: it has 1 column, and other lines have 2"),
        (PLAIN.encode().replace(b"Lee", b"L\xff"), {"encoding": "utf-8"}, "line 3: a word has"),
        (PLAIN, {"known": ("O", "B-PER", "I-PER")}, "line 8: the label 'B-LOC' is not in --labels"),
        (PLAIN, {"label_column": ("4",)}, "has no column '4' (--label-column)"),
        (PLAIN, {"id_column": "0"}, "no column for a group or an id"),
        ("a\nb\n\nc\n", {}, "has no column of tags"),
        (2 * ("token\ttag\n" + PLAIN), {}, "line 11: it is a header"),
        ("pos\ttag\nNN\tO\n", {"header": True}, "has no column of words"),
        ("a\tO\n\n\tO\n\tO\n", {}, "line 3: it has no words"),
        (SWAPPED, {}, "far more tags than different words"),
        ("abcde\tO\n" * 20_000, {}, "line 1: the sentence is over the limit"),
        (universal(*THREE)[:-1] * 2, {}, "line 4: it is word 4 of its sentence"),
        (PROPOSITIONS.replace("go.02", "_"), {}, "1 predicate, and is followed by 2 columns"),
        ([ONE, ONE | {"tags": ["O"]}], {}, "line 2: it has 2 words, but 1 in 'tags'"),
        ([ONE, ONE | {"tags": ["O", None]}], {}, "line 2: word 2: a word has an empty cell"),
        ([ONE, ONE | {"tokens": ["a", None]}], {}, "line 2: word 2: None is not a word"),
        ([ONE, {"tokens": [], "tags": []}], {}, "line 2: it has no words"),
        ([ONE, {"tokens": ["a"]}], {}, "line 2: it has no 'tags'"),
        ([ONE | {"predicate": 2}], {}, "not the number of one of its 2 words"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_bad_input_is_named(tmp_path, content, flags, message):
    with pytest.raises(UsageError) as error:
        read(tmp_path, content, **flags)
    assert message in str(error.value)


def test_a_bad_sentence_is_skipped_whole(tmp_path):
    rows = read(tmp_path, PLAIN.replace("Lee\tI-PER", "Lee"), skip_bad_rows=True)
    assert tagged(rows) == EXPECTED[1:]


def test_other_tasks_refuse_a_taggers_flags(tmp_path):
    rows = save(tmp_path / "rows", "text,label\na,b\n")
    for command in ("train", "audit"):
        flags = "--task", "classify", "--feature-column", "x"
        said = runs.here(command, "--train", rows, *flags, status=2)
        assert "--feature-column is for --task tag" in said


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (PLAIN, {}, [words for words, _ in EXPECTED]),
        ("#\nAnn\n\nOslo\n", {}, [["#", "Ann"], ["Oslo"]]),
        ("Ann\nLee\n", {}, [["Ann"], ["Lee"]]),
        ("Ann\nLee\n", {"conll": True}, [["Ann", "Lee"]]),
        ("Ann ran.\nSo did we\n\nOh\n", {}, [["Ann", "ran", "."], ["So", "did", "we"], [], ["Oh"]]),
        ("我在北京\n2019年e\u0301\n", {}, [[*"我在北京"], ["2019", "年", "e\u0301"]]),
        ("id\ttext\n1\tHi!\n2\tNo\n", {}, [["Hi", "!"], ["No"]]),
        ([{"tokens": ["U.S."]}, {"text": "U.S."}, {"tokens": []}], {}, [["U.S."], [*"U.S."], []]),
    ],
)
def test_words_or_raw_text_to_predict(tmp_path, content, flags, expected):
    (rows,) = stream.chunks(
        save(tmp_path / "rows", content), ReadSettings(**flags), 99, Sentences(tagging=MODEL)
    )
    assert [list(row.extra.words) for row in rows] == expected


def test_the_audit_finds_broken_sequences_and_unknown_tags(tmp_path):
    train = save(tmp_path / "train", 2 * PLAIN + "to\tO\nRome\tI-LOC\n\n")
    dev = save(tmp_path / "dev", "Ann\tB-PER\nInc\tI-ORG\n")
    found = audit.audit(load(train, TAGS, dev=dev))
    assert found.label_counts == {"LOC": 3, "PER": 2}
    assert {name: its.broken for name, its in found.details.fields["tags"]["tags"].items()} == {
        "train": 1,
        "dev": 1,
    }
    said = "\n".join(found.warnings())
    assert f"{train}, line 19 has O I-LOC at word 2 ('Rome')" in said
    assert "tags in dev but not in train are never predicted: I-ORG" in said
    assert "count as missed: ORG" in said
    assert json.dumps(found.to_json())


def test_the_audit_finds_a_tag_that_spoils_a_scheme_and_tags_that_conflict(tmp_path):
    moved = "#\tB-PER\nAnn\tI-PER\nLee\tO\n\n"
    found = audit.audit(load(save(tmp_path / "t", PLAIN + moved + "a\t0\n"), TAGS, dev_fraction=0))
    assert "would mark spans but for '0'" in "\n".join(found.warnings())
    assert found.repeats["train"].conflicts == 1


def test_iob1_and_single_characters_are_recognised(tmp_path):
    text = "北\tI-LOC\n京\tI-LOC\n沪\tB-LOC\n\n我\tI-PER\n在\tO\n"
    tagging = load(save(tmp_path / "train", text), TAGS, dev_fraction=0).train.tagging
    assert (tagging.columns[0].scheme, tagging.by_character) == ("IOB1", True)
    (rows,) = stream.chunks(
        save(tmp_path / "raw", "2019 年\n"), ReadSettings(), 9, Sentences(tagging=tagging)
    )
    assert rows[0].extra.words == (*"2019年",)


@pytest.mark.parametrize(
    ("name", "rows", "words"),
    [
        ("wnut17/emerging.dev.conll", 1009, 15733),
        ("ud-ewt/en_ewt-ud-dev.conllu", 2001, None),
        ("up-ewt-srl/en_ewt-up-dev.conllu", 4977, None),
    ],
)
def test_public_data(name, rows, words):
    found = rows_of(support.shared(name), TAGS)
    assert len(found) == rows
    assert words in (None, sum(len(row.extra.words) for row in found))


def test_the_audit_command(tmp_path, tag_inputs, capsys):
    train = save(tmp_path / "train", PLAIN + "to\tO\nRome\tI-LOC\n")
    runs.here("audit", "--task", "tag", "--train", train, "--model", tag_inputs / "bert")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["sentences", "whose", "'tags'", "break", "BIO", "1"] in lines
    assert ["LOC", "2"] in lines
