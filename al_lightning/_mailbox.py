"""Carries results from a spawned or forked worker back to the objects in its parent."""

import json
import tempfile
import uuid
import weakref
from pathlib import Path
from typing import Any

from al_lightning._files import write_whole


class Mailbox:
    """A temporary file, named before the workers start and written only if there are any."""

    def __init__(self) -> None:
        self._path = Path(tempfile.gettempdir()) / f"al-lightning-{uuid.uuid4().hex}.json"
        self._seen: tuple[int, int] | None = None
        self._closed = False
        weakref.finalize(self, self._path.unlink, missing_ok=True)

    def send(self, message: Any) -> None:
        write_whole(self._path, json.dumps(message).encode(), private=True)
        self._seen = self._stamp()

    def receive(self) -> Any:
        """The latest message, once, or None."""
        if self._closed or (stamp := self._stamp()) in (None, self._seen):
            return None
        self._seen = stamp
        return json.loads(self._path.read_bytes())

    def close(self) -> None:
        """Ignore messages from now on. A worker that read rank 0's would fall out of step."""
        self._closed = True

    def _stamp(self) -> tuple[int, int] | None:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size

    def __deepcopy__(self, memo: object) -> "Mailbox":
        return Mailbox()  # a copy of the owner is another run
