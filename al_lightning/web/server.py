"""The server's process. ``PageServer`` starts it, and the two exchange lines of JSON.

It reads its settings, and then each new status, from its input, and ends when that does. It writes
its link or an error, and then how many open questions its pages need.
"""

import importlib
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import waitress

from al_lightning.labels.store import LabelStore, LabelStoreError
from al_lightning.web.app import MAX_REQUEST_BYTES, create_app
from al_lightning.web.labeling import Labeling
from al_lightning.web.leases import Leases
from al_lightning.web.page_file import PageFile

_FAREWELL_SECONDS = 1.5  # a page asks for news every second
_SETTLED_SECONDS = 3.0


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when this ends
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with ExitStack() as stack:
        try:
            labeling = _start(stack, **json.loads(sys.stdin.readline()))
        except (OSError, LabelStoreError) as error:
            _write(error=str(error))
            return
        # Consensus needs SciPy, which would delay the link if loaded first, and all pages if later.
        threading.Timer(_SETTLED_SECONDS, importlib.import_module, ["al_lightning.quality"]).start()
        for line in sys.stdin:
            if (status := json.loads(line)) is None:
                if time.monotonic() - labeling.last_visit < 2 * _FAREWELL_SECONDS:
                    time.sleep(_FAREWELL_SECONDS)  # so that open pages learn why the run ended
                break
            labeling.status = status
        os._exit(0)  # the store must not be closed under a request, and is safe at any moment


def _start(
    stack: ExitStack, store: str, host: str, port: int | None, status: dict[str, Any]
) -> Labeling:
    file = stack.enter_context(PageFile(Path(store)))
    token, last_port = file.link()
    try:
        listener = _listen(host, last_port if port is None else port)
    except OSError:
        if port is not None:
            raise
        listener = _listen(host, 0)
    port = listener.getsockname()[1]
    file.note_link(token, port)
    opened = stack.enter_context(LabelStore(store, "write"))
    labeling = Labeling(opened, Leases(file), lambda count: _write(needed=count))
    labeling.status = status
    server = waitress.create_server(
        create_app(labeling, token, host),
        sockets=[listener],
        threads=6,
        connection_limit=500,  # a browser keeps up to six open
        max_request_body_size=MAX_REQUEST_BYTES,
        max_request_header_size=65_536,
    )
    name = socket.gethostname() if host in ("0.0.0.0", "::") else host
    _write(url=f"http://{f'[{name}]' if ':' in name else name}:{port}/{token}/", port=port)
    threading.Thread(target=server.run, daemon=True).start()
    return labeling


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise OSError(
            f"The page can't listen on {host}, port {port} ({error.strerror}). Choose another "
            "`port`, or a `host` that is an address of this machine."
        ) from None


def _write(**message: Any) -> None:
    with suppress(OSError):  # the parent has died, and this process is about to
        print(json.dumps(message), flush=True)


if __name__ == "__main__":
    main()
