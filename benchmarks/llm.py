"""What an LLM scores through ``llm_prior``, and what the choice of examples under a limit is worth.

python -m benchmarks.llm score MODEL BASE_URL
python -m benchmarks.llm limit
"""

import csv
import gzip
import json
import sys

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from al_lightning import llm_prior
from al_lightning.models.llm.prior import _covering
from benchmarks.data import CACHE, MINILM, ROOT


def score(model: str, base_url: str) -> None:
    """On the first 100 test articles of AG News."""
    with gzip.open(ROOT / "agnews/test.csv.gz", "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[:100]
    names = sorted({row["label"] for row in rows})
    prior = llm_prior(
        [row["text"] for row in rows],
        names,
        model=model,
        base_url=base_url,
        instructions="The examples are news articles. The class is the article's topic.",
        cache=CACHE / "llm.db",
        workers=2,
    )
    labelled = ~np.isnan(prior[:, 0])
    is_right = (prior.argmax(axis=1) == [names.index(row["label"]) for row in rows])[labelled]
    confidences = prior.max(axis=1)[labelled]
    print(f"{labelled.sum()} labels, {is_right.mean():.0%} right")
    print(
        f"Confidence: mean {confidences.mean():.0%}, AUC {roc_auc_score(is_right, confidences):.2f}"
    )


def limit() -> None:
    """The true labels stand in for the LLM's, on CLINC150's 4,500 test queries."""
    from sentence_transformers import SentenceTransformer

    pairs = json.loads((ROOT / "clinc150/data_full.json").read_bytes())["test"]
    texts, intents = [text for text, _ in pairs], np.array([intent for _, intent in pairs])
    features, rows = SentenceTransformer(MINILM).encode(texts), {t: n for n, t in enumerate(texts)}

    def accuracy(sent: list[int]) -> float:
        model = LogisticRegression(C=100, max_iter=200).fit(features[sent], intents[sent])
        return 100 * model.score(features, intents)

    for count in (300, 1000):
        draws = (np.random.default_rng(seed).permutation(len(texts))[:count] for seed in range(5))
        found = {"random": np.mean([accuracy(draw.tolist()) for draw in draws])}
        for name, own in {"words": None, "features": features}.items():
            found[name] = accuracy([rows[text] for text in _covering(rows, {}, count, own)])
        print(count, *(f"{name} {value:.1f}" for name, value in found.items()))


if __name__ == "__main__":
    {"score": score, "limit": limit}[sys.argv[1]](*sys.argv[2:])
