"""``llm_prior``: which examples are sent, what the user is told, and the table that results."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from al_lightning._checks import check_choice, check_count
from al_lightning.models.llm.prompt import Prompt, Reply
from al_lightning.models.llm.server import Replies, Server, check_server
from al_lightning.models.machine_labels import PRIOR_TASKS, no_labels
from al_lightning.tasks import TASKS

LIMIT, WORKERS, TIMEOUT = 1000, 8, 120.0
_BYTES_PER_TOKEN, _TOKENS_PER_REPLY = 4, 10
_CANDIDATES = 20_000  # among which those that cover the pool are sought
_WORD_FEATURES = 128


def llm_prior(
    examples: Iterable[str | Mapping[Any, Any]],
    classes: Sequence[str] | Sequence[int],
    *,
    model: str,
    base_url: str | None = None,
    instructions: str | None = None,
    descriptions: Mapping[str, str] | None = None,
    task: str = "classification",
    limit: int = LIMIT,
    features: Any = None,
    cache: str | os.PathLike[str] = "llm.db",
    workers: int = WORKERS,
    timeout: float = TIMEOUT,
    progress: Callable[[int, int], None] | None = None,
) -> np.ndarray:
    """An LLM's labels as ``[examples, classes]`` probabilities, to pass as ``prior``.

    A row is NaN if its example wasn't sent, or if the reply was no label. The key, if the server
    needs one, is the environment's ``OPENAI_API_KEY``. This needs the extra ``llm``.

    Args:
        examples: Texts, or a table's rows as dicts or as a DataFrame. All their columns are sent.
        classes: The class names, in the order of the result's columns.
        model: Its name on the server.
        base_url: A server with OpenAI's chat API. By default, ``OPENAI_BASE_URL``, or OpenAI's own.
        instructions: What you would tell a person who labels these examples.
        descriptions: What some of the classes mean, by name.
        task: ``"classification"`` or ``"multilabel"``.
        limit: The most examples to ask about, with those that ``cache`` has a reply for. If there
            are more, those that cover the pool best are sent.
        features: ``[examples, d]``, by which to find those. By default, they go by their words.
        cache: The file that keeps each reply, so that none is paid for twice.
        workers: How many requests run side by side.
        timeout: How many seconds a request may take before it is tried again.
        progress: Is told how many requests are done, and of how many.
    """
    check_choice("task", task, PRIOR_TASKS)
    check_count("limit", limit, minimum=0)
    check_count("workers", workers)
    check_server(base_url)
    kind, texts = TASKS[task].of(classes), _texts(examples)
    if features is not None and len(features) != len(texts):
        raise ValueError(f"`features` has {len(features)} rows for {len(texts)} examples.")
    names = kind.classes.names
    described = {names[kind.classes.find(str(k))]: own for k, own in (descriptions or {}).items()}
    prompt = Prompt(kind, described, instructions)
    replies = Replies(Path(cache).expanduser(), model, prompt)
    rows = {text: row for row, text in enumerate(texts) if text.strip()}  # copies are sent once
    found = replies.find(rows)
    if unsent := _covering(rows, found, limit - len(found), features):
        server = Server(model, base_url, prompt, timeout)
        _announce(unsent, prompt, f"{model} at {server.address}", len(found), len(rows))
        for done, _ in enumerate(server.ask(unsent, replies, workers), start=1):
            if progress is not None:
                progress(done, len(unsent))
        found |= replies.find(unsent)
        _report_failures(server, sum(text not in found for text in unsent), len(found))
    labels, prior = _labels(found, prompt), no_labels(len(texts), kind)
    for row, text in enumerate(texts):
        if text in labels:
            prior[row] = labels[text]
    return prior


def _texts(examples: Any) -> list[str]:
    if isinstance(examples, str | Mapping):
        raise TypeError(f"Pass a list of examples, such as [{examples!r:.80}].")
    is_frame = hasattr(examples, "columns") and hasattr(examples, "to_dict")
    texts: list[str] = []
    for example in examples.to_dict("records") if is_frame else examples:
        if isinstance(example, Mapping):
            example = "\n".join(f"{name}: {value}" for name, value in example.items())
        if not isinstance(example, str):
            raise TypeError(
                f"Example {len(texts)} is {example!r:.80}. An LLM takes texts, or rows as dicts."
            )
        texts.append(example)
    return texts


def _covering(
    rows: dict[str, int], sent: Mapping[str, Reply], count: int, features: Any
) -> list[str]:
    """Up to ``count`` more texts. The same arguments give the same ones."""
    unsent = [text for text in rows if text not in sent]
    if count <= 0 or count >= len(unsent):
        return unsent[: max(count, 0)]
    import torch

    from al_lightning.selectors import Pool, TypiClust

    order = np.random.default_rng(0).permutation(len(unsent))[: max(_CANDIDATES, 2 * count)]
    texts = [*(unsent[at] for at in order), *sent]
    points = _word_features(texts) if features is None else features[[rows[t] for t in texts]]
    points = torch.as_tensor(points).float().cpu()
    pool = Pool(points, pending=range(len(order), len(texts)), num_classes=2)
    picks = TypiClust().select(pool, count, generator=torch.Generator().manual_seed(0))
    return [texts[row] for row in picks.tolist()]


def _word_features(texts: list[str]) -> np.ndarray:
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import normalize

    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)).fit_transform(texts)
    width = min(_WORD_FEATURES, *words.shape)
    return normalize(TruncatedSVD(width, random_state=0).fit_transform(words))


def _announce(unsent: list[str], prompt: Prompt, where: str, stored: int, size: int) -> None:
    sent = (message["content"] for text in unsent for message in prompt.messages(text))
    tokens = sum(len(each.encode(errors="replace")) for each in sent) // _BYTES_PER_TOKEN
    sentences = [
        f"Sending {len(unsent):,} request{'s' * (len(unsent) > 1)} to {where}: about {tokens:,} "
        f"tokens, and {_TOKENS_PER_REPLY * len(unsent):,} in the replies."
    ]
    if stored:
        sentences.append(f"{stored:,} replies are stored already.")
    if left := size - stored - len(unsent):
        sentences.append(f"The limit leaves out {left:,} examples.")
    print(*sentences, flush=True)


def _report_failures(server: Server, missing: int, stored: int) -> None:
    if not stored:
        raise ConnectionError(
            f"{server.address} has answered no request: {server.failure}\nCheck the address, the "
            "model's name and the key in OPENAI_API_KEY."
        )
    if missing:
        warnings.warn(
            f"{missing:,} examples have no reply from the LLM yet, and the next run asks for them. "
            f"The last failure was: {server.failure}",
            stacklevel=3,
        )


def _labels(replies: Mapping[str, Reply], prompt: Prompt) -> dict[str, np.ndarray]:
    read = {text: prompt.probabilities(reply) for text, reply in replies.items()}
    if unusable := [replies[text].text for text, row in read.items() if row is None]:
        warnings.warn(
            f"{len(unusable):,} of the LLM's {len(read):,} replies are no label, and are left out. "
            f"One is {unusable[0]!r:.120}.",
            stacklevel=3,
        )
    return {text: row for text, row in read.items() if row is not None}
