"""Writing files that another process may read, or a kill may interrupt."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

_PARTIAL = re.compile(r"\.(.+\.(csv|json|pt|png|yaml|xml|conll|html))\.\d+")


def write_whole(path: Path, content: bytes | Iterable[bytes], *, private: bool = False) -> None:
    """Write ``path`` so that it is never seen half written. Others can't read a private one."""
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    opener = partial(os.open, mode=0o600 if private else 0o666)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.unlink(missing_ok=True)
            with open(unfinished, "xb", opener=opener) as file:
                file.writelines([content] if isinstance(content, bytes) else content)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except PermissionError as error:
        raise PermissionError(
            f"{path} can't be written. If it is open in Excel or another program, close it there. "
            "Otherwise check the folder's permissions."
        ) from error
    except OSError as error:
        raise OSError(
            f"{path} can't be written ({error.strerror}), and is left as it was. Check the path "
            "and the free space on its disk."
        ) from error


def clear_unfinished(folder: Path, name: str | None = None) -> None:
    """Delete what killed processes had half written: of the file ``name``, or else of any."""
    for path in folder.glob(".*.*"):
        if (match := _PARTIAL.fullmatch(path.name)) and name in (None, match[1]):
            path.unlink(missing_ok=True)
