"""Tag schemes, against seqeval and against the spans that well-formed tags are written from."""

import itertools

import pytest
from seqeval.metrics.sequence_labeling import get_entities

from trainer.tasks.tag import schemes
from trainer.tasks.tag.schemes import Span

LETTERS = {"BIO": "BI", "IOB1": "BI", "BIOES": "BIES", "BMES": "BMES", "BILOU": "BILU"}


def tags_of(scheme):
    return ["O", *(f"{letter}-{kind}" for letter in LETTERS[scheme] for kind in ("A0", "R-A0"))]


def sentences(tags, longest=4):
    return [each for n in range(longest + 1) for each in itertools.product(tags, repeat=n)]


def written(spans, length, scheme):
    """The one right way to write these spans."""
    tags, before = ["O"] * length, None
    for kind, start, end in spans:
        first, inner, *closing = LETTERS[scheme]
        letters = [first] + [inner] * (end - start - 1)
        if closing:
            letters[-1] = closing[end - start == 1]
        if scheme == "IOB1" and before != (kind, start):
            letters[0] = inner
        tags[start:end], before = [f"{letter}-{kind}" for letter in letters], (kind, end)
    return tuple(tags)


@pytest.mark.parametrize("tags", [tags_of("BIOES"), list("BIOES")], ids=["typed", "bare"])
def test_spans_are_seqevals_for_every_short_sentence(tags):
    for each in sentences(tags):
        expected = [(kind, start, last + 1) for kind, start, last in get_entities(list(each))]
        assert schemes.spans(each) == expected


def test_other_letters_and_strange_tags():
    assert schemes.spans("BMMES") == [Span("_", 0, 4), Span("_", 4, 5)]
    assert schemes.spans(["U_x", "B_x", "L_x"]) == [Span("x", 0, 1), Span("x", 1, 3)]
    assert schemes.spans(["B-x", "NOUN", "I-x"]) == [Span("x", 0, 1), Span("x", 2, 3)]


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_just_the_well_formed_sentences_are_allowed_and_unbroken(scheme):
    tags = tags_of(scheme)
    starts, transitions, ends = schemes.allowed(tags, scheme)
    for each in sentences(tags, 3)[1:]:
        right = written(schemes.spans(each), len(each), scheme) == each
        path = [tags.index(tag) for tag in each]
        assert (starts[path[0]] & transitions[path[:-1], path[1:]].all() & ends[path[-1]]) == right
        assert (not schemes.broken(each, scheme)) == right


@pytest.mark.parametrize(
    ("scheme", "tags", "places"),
    [
        ("BIO", "", []),
        ("BIO", "I-x I-x O B-x I-y", [0, 4]),
        ("IOB1", "I-x B-x O B-x", [3]),
        ("BIOES", "B-x O S-x B-x", [1, 3]),
        ("BMES", "S M", [1]),
    ],
)
def test_broken_says_where(scheme, tags, places):
    assert schemes.broken(tags.split(), scheme) == places


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("O B-x I-x", "BIO"),
        ("B I", "BIO"),
        ("O I-x I-y", "IOB1"),
        ("O B-x E-x S-x", "BIOES"),
        ("B M E S", "BMES"),
        ("O B-x M-x E-x", "BMES"),
        ("O B-x I-x L-x U-x", "BILOU"),
        ("O B-x I-x M-x", None),
        ("IN MD SYM UH", None),
        ("O B-x NOUN", None),
        ("O", None),
        ("", None),
    ],
)
def test_detection(tags, scheme):
    assert schemes.detect(tags.split()) == scheme


def test_the_sentences_tell_iob1_from_bio_with_a_few_mistakes():
    tags, by_b, by_i = ["O", "B-x", "I-x"], ["B-x", "I-x", "I-x"], ["O", "I-x"]
    assert schemes.detect(tags, [by_b, by_b, by_i]) == "BIO"
    assert schemes.detect(tags, [by_b, by_i, by_i]) == "IOB1"


@pytest.mark.parametrize(("tags", "scheme"), [(["NN", "VB"], None), (["B", "E"], "BMES")])
def test_all_is_allowed_with_no_scheme_or_where_some_length_would_have_no_path(tags, scheme):
    assert all(mask.all() for mask in schemes.allowed(tags, scheme))
