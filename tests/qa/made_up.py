"""Questions that a tiny model can learn: the answer is the one name in a context, if it has one."""

import random

from tests import runs

NAMES = ("ann", "bob lee", "cy", "zoé")
FILLER = ("the", "dog", "saw", "a", "big", "tree", "and", "ran", "home")
WORDS = [{"text": " ".join([*NAMES, *FILLER, "zoe who was there came"])}]


def rows(contexts, seed):
    """Two questions on each context. Every fourth context has no answer."""
    draw, found = random.Random(seed), []
    for number in range(contexts):
        before, after = (" ".join(draw.choices(FILLER, k=draw.randint(2, 14))) for _ in "ab")
        name = draw.choice(NAMES) if number % 4 else ""
        context = " ".join(filter(None, (before, name, after)))
        answers = [{"text": name, "answer_start": len(before) + 1}] if name else []
        for at, question in enumerate(("who was there?", "who came?")):
            row = {"question": question, "context": context, "answers": answers}
            found.append({"id": f"q{number}-{at}"} | row)
    return found


def squad(flat):
    """The same rows in SQuAD 2.0's layout, with an article for each context."""
    articles = {}
    for row in flat:
        paragraph = {"context": row["context"], "qas": []}
        article = articles.setdefault(row["context"], {"title": "t", "paragraphs": [paragraph]})
        question = {key: row[key] for key in ("id", "question", "answers")}
        article["paragraphs"][0]["qas"].append(question | {"is_impossible": not row["answers"]})
    return {"version": "v2.0", "data": list(articles.values())}


def write_model(folder):
    return runs.write_model(folder, WORDS)
