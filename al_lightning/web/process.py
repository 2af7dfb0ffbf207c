"""Running the page's server in a process of its own, where training can't hold it up."""

import importlib.util
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

_RESTART_SECONDS = 0.1, 5.0  # the first pause before a restart, and the longest


def check_installed() -> None:
    if not all(map(importlib.util.find_spec, ("flask", "waitress"))):
        raise ImportError(
            "The labelling page needs Flask and Waitress. In al-lightning's folder, run "
            '`pip install ".[web]"`.'
        )


class PageServer:
    """Serves a store's page inside a ``with`` block, and starts the server again if it dies.

    Args:
        port: By default, the store's last one if it is free, so that its link stays the same.

    Attributes:
        url: The page's link, with its token.
        needed: How many open questions it takes to keep every page full.
        process: The server's process.
    """

    def __init__(self, store: Path, *, host: str = "127.0.0.1", port: int | None = None) -> None:
        self.store, self._host, self._port = store.resolve(), host, port
        self.url, self.needed = "", 0
        self._status: dict[str, Any] = {}
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        check_installed()
        self._launch()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._stopping.set()
            self._send(None)
        self._watcher.join(timeout=10)
        self.process.kill()

    def tell(self, **status: Any) -> None:
        """Update what the page says of the run.

        Args:
            **status: ``title``. ``activity``, what the run is doing, and ``share``, how much of
                that is done. ``ending``, why the run has ended. ``is_trained``, whether the model
                has learnt all answers. ``layout``, which is "table" if each line of a text is a
                column and its value. ``levels``, which are those of ``open_image``.
        """
        with self._lock:
            if (new := self._status | status) != self._status:
                self._status = new
                self._send(new)

    def _launch(self) -> None:
        package_home = str(Path(__file__).parents[2])
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_home]))
        with self._lock:
            if self._stopping.is_set():
                return
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "al_lightning.web.server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
                text=True,
                start_new_session=True,  # out of the reach of Ctrl-C
            )
            settings = {"store": str(self.store), "host": self._host, "port": self._port}
            self._send(settings | {"status": self._status})
        assert self.process.stdout is not None
        first = json.loads(self.process.stdout.readline() or "{}")
        if "url" not in first:
            self._reap()
            raise OSError(first.get("error", "The page's server ended as it started."))
        self.url, self._port = first["url"], first["port"]

    def _watch(self) -> None:
        while not self._stopping.is_set():
            for line in self.process.stdout or ():
                with suppress(ValueError):  # a kill may cut a line short
                    self.needed = json.loads(line)["needed"]
            self._reap()
            pause, longest = _RESTART_SECONDS
            while not self._stopping.wait(pause):
                try:
                    self._launch()
                    break
                except OSError as error:
                    print(f"Warning: {error} Trying again.", file=sys.stderr)
                    pause = min(2 * pause, longest)

    def _send(self, message: Any) -> None:
        assert self.process.stdin is not None
        with suppress(OSError, ValueError):  # it has died, and its successor gets the status
            print(json.dumps(message), file=self.process.stdin, flush=True)

    def _reap(self) -> None:
        with self._lock, suppress(OSError), self.process:
            self.process.kill()
