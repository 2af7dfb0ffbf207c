"""Requests to the server, side by side, and the file that keeps each reply."""

import hashlib
import json
import os
import sqlite3
import threading
from collections import ChainMap
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tqdm.auto import tqdm

from al_lightning.models.llm.prompt import Prompt, Reply

_RETRIES = 5  # by the client, which waits longer each time, or as long as the server says
_FAILURES_IN_A_ROW = 8
_MOST_TOKENS = 2048  # of a reply, with a reasoning model's thoughts


def check_server(base_url: str | None) -> None:
    """Refuse a set-up that can't work, or that would put a key into the run's files."""
    if find_spec("openai") is None:
        raise ImportError(
            "Asking an LLM needs openai. Install al-lightning with its extra `llm`: in a clone, "
            "`pip install '.[llm]'`."
        )
    url = urlsplit(base_url or "https://host")
    if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc or url.query:
        raise ValueError(
            "The LLM's `base_url` must be an address such as http://localhost:11434/v1, without a "
            "password or a key. Put the key into the environment, as OPENAI_API_KEY."
        )


class Replies:
    """An SQLite file of replies, each under a hash of the model's name and of what it was asked."""

    def __init__(self, path: Path, model: str, prompt: Prompt) -> None:
        self.path, self._model, self._prompt = path, model, prompt
        self._lock, self.has_any = threading.Lock(), False

    def find(self, examples: Collection[str]) -> dict[str, Reply]:
        query = "SELECT reply FROM replies WHERE key = ?"
        with self._opened() as db:
            found = {
                example: Reply(*json.loads(reply))
                for example in examples
                for (reply,) in db.execute(query, [self._key(example)])
            }
        self.has_any |= bool(found)
        return found

    def add(self, example: str, reply: Reply) -> None:
        row = self._key(example), json.dumps(reply)
        with self._lock, self._opened() as db, db:
            db.execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", row)
        self.has_any = True

    def _key(self, example: str) -> bytes:
        asked = json.dumps([self._model, self._prompt.messages(example)])
        return hashlib.sha256(asked.encode()).digest()

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as db:
                db.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT)")
                yield db
        except sqlite3.DatabaseError as error:
            raise OSError(
                f"The LLM's replies in {self.path} can't be read or written ({error}). Check the "
                "disk or, to ask for them all again, move the file away."
            ) from error


class Server:
    """Sends nothing until ``ask``.

    Attributes:
        failure: Why the latest request that failed did so.
    """

    def __init__(self, model: str, base_url: str | None, prompt: Prompt, timeout: float) -> None:
        import openai

        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or None
        check_server(base_url)
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key or base_url):
            raise ValueError(
                "Put your key into the environment, as OPENAI_API_KEY, or give the `base_url` of a "
                "server that needs none, such as http://localhost:11434/v1."
            )
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=base_url, timeout=timeout, max_retries=_RETRIES
        )
        self.address, self.failure = str(self._client.base_url).rstrip("/"), ""
        self._model, self._prompt, self._failures = model, prompt, 0
        schema = {"name": "label", "strict": True, "schema": prompt.schema}
        # What the server refuses is left out, from the top. A refusal may name the first key.
        self._options: list[dict[str, Any]] = [
            {"logprobs": True, "top_logprobs": 20},
            {"logprobs": True, "top_logprobs": 5},
            {"response_format": {"type": "json_schema", "json_schema": schema}},
            {"temperature": 0},
            {"max_tokens": _MOST_TOKENS},
        ]

    def ask(self, examples: Collection[str], replies: Replies, workers: int) -> Iterator[None]:
        """Store a reply about each example, until the server keeps failing. Yields after each."""
        with self._client, ThreadPoolExecutor(workers) as threads:
            try:
                requests = [threads.submit(self._store, each, replies) for each in examples]
                bar = {"desc": "Asking the LLM", "unit": " requests", "leave": False}
                for request in tqdm(as_completed(requests), total=len(requests), **bar):
                    yield request.result()
            finally:  # after Ctrl-C too, those under way are paid for, so they are waited for
                threads.shutdown(cancel_futures=True)

    def _store(self, example: str, replies: Replies) -> None:
        import openai

        if self._failures >= _FAILURES_IN_A_ROW:
            return
        try:
            reply = self._request(example)
        except (openai.OpenAIError, json.JSONDecodeError) as error:
            reason = f"{error} ({error.__cause__})" if error.__cause__ else str(error)
            self.failure = (reason.replace(self._key, "***") if self._key else reason)[:300]
            # Where others have had a reply, a bad request is this example's fault alone.
            self._failures += not (isinstance(error, openai.BadRequestError) and replies.has_any)
        else:
            replies.add(example, reply)
            self._failures = 0

    def _request(self, example: str) -> Reply:
        import openai

        options, messages = list(self._options), self._prompt.messages(example)
        while True:
            arguments: Any = ChainMap(*options, {"model": self._model, "messages": messages})
            try:
                completion = self._client.chat.completions.create(**arguments)
            except openai.RateLimitError:
                raise
            except openai.APIStatusError as error:
                named = [own for own in options if next(iter(own)) in str(error)]
                if not (named or (options and error.status_code in (400, 422))):
                    raise
                options.remove((named or options)[0])
            else:
                self._options = [own for own in self._options if own in options]
                return _reply(completion)


def _reply(completion: Any) -> Reply:
    """The client checks nothing of what a server sends."""
    import openai

    try:
        choice = completion.choices[0]
        text = choice.message.content or choice.message.refusal or ""
    except (AttributeError, LookupError, TypeError):
        raise openai.OpenAIError(f"This is no chat completion: {completion!r}") from None
    try:
        tokens = [
            (own.token, {str(t.token): float(t.logprob) for t in [*(own.top_logprobs or ()), own]})
            for own in choice.logprobs.content
        ]
    except (AttributeError, TypeError, ValueError):
        tokens = []
    return Reply(str(text), tokens)
