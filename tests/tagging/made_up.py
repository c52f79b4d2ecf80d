"""Made-up sentences whose tags a tiny random model can learn in a few dozen steps."""

import random

from tests import runs

PEOPLE, PLACES = ("ann", "bob", "cy"), ("oslo", "rome", "lima")
VERBS, OTHERS = ("saw", "met"), ("the", "in", "a", "big", "dog")
WORDS = (*PEOPLE, *PLACES, *VERBS, *OTHERS, "lee", "北", "京")
KINDS = {"person": "NAME", "place": "NAME", "verb": "VERB", "other": "WORD"}


def sentence(chance, parts):
    """`tags` are BIO, `kinds` follow no scheme, and `case` says what the words do not."""
    rows = []
    for _ in range(parts):
        kind = chance.choice(list(KINDS))
        words = {
            "person": [chance.choice(PEOPLE), "lee"][: chance.randint(1, 2)],
            "place": chance.choice([["北", "京"], [chance.choice(PLACES)]]),
            "verb": [chance.choice(VERBS)],
            "other": [chance.choice([*OTHERS, "big-dog", "\u200b"])],
        }[kind]
        for at, word in enumerate(words):
            tag = f"{'BI'[at]}-{kind}" if KINDS[kind] == "NAME" else "O"
            case = chance.choice(["up", "down"])
            rows.append((word, tag, KINDS[kind], case, case.upper()))
    names = ("tokens", "tags", "kinds", "case", "shout")
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def sentences(count, seed):
    chance = random.Random(seed)
    return [sentence(chance, chance.randint(2, 9)) for _ in range(count)]


def propositions(count, seed):
    """The words on either side of the predicate are its arguments."""
    chance, rows = random.Random(seed), []
    for _ in range(count):
        words = chance.choices(PEOPLE + VERBS + OTHERS, k=chance.randint(4, 9))
        at = chance.randrange(1, len(words) - 1)
        roles = {at - 1: "ARG0", at: "V", at + 1: "ARG1"}
        tags = [roles.get(place, "_") for place in range(len(words))]
        rows.append({"tokens": words, "tags": tags, "predicate": at})
    return rows


def write_model(folder):
    return runs.write_model(folder, [{"text": " ".join([*WORDS, "-"])}])
