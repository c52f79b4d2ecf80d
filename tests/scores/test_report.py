"""`report.html`, from made-up runs."""

import itertools

import numpy as np
import pytest

from tests.scores import made_up
from trainer.data.audit import audit
from trainer.inference import scoring
from trainer.inference.seen_texts import SeenTexts
from trainer.report import charts, excerpts, page
from trainer.tasks.base import Task
from trainer.tasks.scorer import Mistake

MARKUP = '</td></title><script>alert(1)</script><img src=x onerror="y"> {{ 7 * 7 }} &amp;'
CHINESE = "原告请求判令被告偿还借款。"
TRAIN = [(MARKUP, "<b>借款</b>"), (MARKUP, "no"), ("plain", "no")]
DEV = [(MARKUP, "no"), (CHINESE, "<b>借款</b>"), ("right", "no"), (CHINESE, "<b>借款</b>")]
OUTPUTS = np.float32([[0.6, 0.4], [0.01, 0.99], [0.2, 0.8], [0.01, 0.99]])
LINES = [
    {"step": 1, "loss": 0.7, "examples_per_second": 10.0},
    {"step": 2, "loss": None, "examples_per_second": 12.0},
    {"step": 3, "loss": 0.3, "examples_per_second": 11.0},
    {"step": 3, "dev": {"examples": 4, "accuracy": 0.25, "macro_f1": 0.2}},
]


def render(task, corpus, outputs=OUTPUTS, lines=LINES):
    settings = {"output": f"runs/{MARKUP}\udcff", "task": task.card.task, "model": "tiny"}
    summary = {"steps": 3, "skipped_steps": 1, "stopped_early": False, "best_step": 3}
    summary |= {"world_size": 2, "device": "cpu", "examples_per_second": 11.0, "seconds": {"a": 1}}
    summary |= {"dev": None, "test": None}
    review = None
    if corpus.dev:
        seen_texts = SeenTexts.of(corpus, ["step"], None)
        summary["dev"] = scoring.score(task, outputs, corpus.dev, seen_texts)
        rows = scoring.counted_rows(corpus.dev, seen_texts)
        review = page.Review.of("dev", task, outputs, corpus.dev, rows)
    config = {"settings": settings, "versions": {"trainer": "1"}}
    return made_up.Page(page.render(config, summary, lines, audit(corpus), review))


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return made_up.load(tmp_path_factory.mktemp("report"), "classify", train=TRAIN, dev=DEV)


@pytest.fixture(scope="module")
def report(loaded):
    return render(*loaded)


def test_users_text_stays_text_and_nothing_is_fetched(report):
    assert not {tag for tag, _ in report.elements} & {"script", "img", "b", "link", "a"}
    assert not [key for _, its in report.elements for key in its if key in ("src", "href")]
    assert MARKUP in report.sections["mistakes"]
    assert MARKUP in report.sections["audit"]
    assert "<b>借款</b>" in report.sections["confusion"]
    assert "<b>借款</b>" in report.sections["labels-dev"]


def test_it_has_the_scores_twice_and_what_qualifies_them(report):
    scores = report.sections["scores"]
    assert scores[scores.index("dev, all rows") :][1:3] == ["4", "0.2500"]
    assert scores[scores.index("dev, unseen rows") :][1:3] == ["3", "0.3333"]
    assert any("chose the best step" in text for text in scores)
    assert any("1 of 4 dev rows are also in train" in text for text in report.sections["audit"])


def test_the_most_confident_mistake_comes_first_and_once(report):
    texts = report.sections["mistakes"]
    assert [text for text in texts if text in (CHINESE, MARKUP, "right")] == [CHINESE, MARKUP]
    where, expected, predicted = texts[texts.index(CHINESE) + 1 :][:3]
    assert where.endswith("dev.jsonl, line 2")
    assert (expected, predicted) == ("<b>借款</b> (0.01)", "no (0.99)")


def test_a_null_loss_is_left_out_of_the_curve(report):
    loss, *_, speed = (line["points"].split() for line in report.all("polyline"))
    assert (len(loss), len(speed)) == (2, 3)
    heights = [float(point.split(",")[1]) for point in loss]
    assert charts.TOP <= heights[0] < heights[1] <= charts.BOTTOM


def test_the_curves_show_the_mean_loss_the_dev_loss_and_the_learning_rate(loaded):
    lines = [
        {"step": 1, "loss": 0.5, "learning_rate": 1e-4},  # as earlier releases wrote it
        {"step": 3, "loss": 0.9, "mean_loss": 0.25, "learning_rate": 5e-5},
        {"step": 3, "dev": {"examples": 4, "accuracy": 0.75, "loss": 1.5}},
    ]
    texts = render(*loaded, lines=lines).sections["training"][1:]
    assert [text for text in texts if text[0].isupper() or ": " in text] == [
        *("Training loss", "step 1: loss 0.5", "step 3: loss 0.25"),
        *("Dev loss", "step 3: loss 1.5", "Dev scores", "step 3: accuracy 0.75"),
        *("Learning rate", "step 1: learning_rate 0.0001", "step 3: learning_rate 5e-05"),
    ]


def test_small_ticks_are_written_alike():
    assert list(charts._ticks(0, 5e-4).values()) == ["0", *(f"{n}e-4" for n in range(1, 6))]


def test_the_weakest_labels_are_named_and_no_name_covers_another():
    random = np.random.default_rng(0)
    labels = {f"label {n:03}": (int(random.integers(30, 200)), n / 300) for n in range(300)}
    named = charts.against_support("", labels).named
    texts = [name.text for name in named]
    assert texts[:10] == [f"label {n:03}" for n in (*range(9), 11)]  # 9 and 10 find no room.
    assert texts == sorted(texts)
    assert 30 < len(named) < 300
    boxes = [(name.x - 50 * name.on_left, name.y) for name in named]  # Each is over 50 wide.
    for one, other in itertools.combinations(boxes, 2):
        assert abs(one[0] - other[0]) >= 50 or abs(one[1] - other[1]) >= 11


def test_highlighted_spans_stay_text(loaded, monkeypatch):
    mistake = Mistake(0, ("a",), ("b",), expected_spans=((2, 16),), predicted_spans=((9, 34),))
    monkeypatch.setattr(type(loaded[0].scorer), "mistakes", lambda *_: [mistake])
    report = render(*loaded)
    assert not {tag for tag, _ in report.elements} & {"script", "img"}
    assert report.marks()[2:] == [
        ("expected", MARKUP[2:9]),
        ("expected predicted", MARKUP[9:16]),
        ("predicted", MARKUP[16:34]),
    ]


def test_a_long_text_keeps_what_is_near_its_spans():
    text = "a" * 5000 + "right" + "b" * 5000 + "wrong" + "c" * 5000
    found = excerpts.pieces(text, [(5000, 5005)], [(10_005, 10_010)])
    assert [piece.text for piece in found] == [
        *("…" + "a" * 120, "right", "b" * 120 + "…" + "b" * 120),
        *("wrong", "c" * 120 + "…"),
    ]
    assert excerpts.pieces(text) == [excerpts.Piece("a" * 600 + "…")]


def test_a_long_run_is_averaged_into_a_small_page(loaded):
    lines = [{"step": n, "loss": float(n % 2)} for n in range(1, 20_001)]
    assert {loss for _, loss in charts.curve(lines, "loss")} == {0.5}
    _reliability, _ideal, loss, *_ = render(*loaded, lines=lines).all("polyline")
    assert len(loss["points"].split()) == 400


def test_a_run_with_nothing_to_score_still_has_a_report(tmp_path):
    task, corpus = made_up.load(tmp_path, "classify", train=TRAIN)
    report = render(task, corpus, lines=[{"step": 1, "loss": None}])
    assert list(report.sections) == ["scores", "training", "audit", "settings"]


def test_a_task_that_supplies_only_metrics_gets_a_shorter_report(loaded):
    class Bare(Task):
        examples = loss = infer = None

        def metrics(self, outputs, split, rows):
            return {"examples": len(rows), "loss": float(outputs[:, 0].sum())}

    report = render(Bare(loaded[0].card), loaded[1])
    assert list(report.sections) == ["scores", "training", "audit", "settings"]
    assert {"0.8200", "0.2200"} <= set(report.sections["scores"])


def test_a_confusion_matrix_is_left_out_where_it_does_not_fit(tmp_path):
    rows = [(f"row {n}", f"label{n}") for n in range(31)]
    task, corpus = made_up.load(tmp_path, "classify", train=rows, dev=rows)
    report = render(task, corpus, made_up.outputs(task, ["label0"] * 31))
    assert "confusion" not in report.sections
    assert "mistakes" in report.sections
