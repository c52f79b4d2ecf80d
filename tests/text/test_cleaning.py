import random
import unicodedata

from trainer.text import cleaning

MARKS = [chr(code) for code in range(0x11000) if unicodedata.combining(chr(code))]
OTHERS = "aée\u0f73\u0f81\u0344\u09c7\u09be\u1100\u1161가≠=—😀 "  # Some are made of marks, or join.


def test_long_runs_of_marks_compose_as_the_standard_says():
    draw = random.Random(0)
    for _ in range(300):
        runs = (draw.choices(OTHERS, k=3) + draw.choices([*MARKS, *OTHERS], k=70) for _ in "ab")
        text = "".join(character for run in runs for character in run)
        assert cleaning.composed(text) == unicodedata.normalize("NFC", text)


def test_no_long_run_is_left_for_the_library_to_order(monkeypatch):
    """Its insertion sort would take minutes here."""
    normalize, pairs = unicodedata.normalize, 100_000

    def checked(form, text):
        classes = list(map(unicodedata.combining, text))
        assert classes == sorted(classes)
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", checked)
    expected = "á" + "\u0316" * pairs + "\u0301" * (pairs - 1)
    assert cleaning.composed("a" + "\u0301\u0316" * pairs) == expected
