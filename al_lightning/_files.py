"""Writing files that another process may read, or a kill may interrupt."""

import os
from collections.abc import Iterable
from pathlib import Path


def write_whole(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write ``path`` so that it is never seen half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        partial.replace(path)
    except PermissionError as error:
        raise PermissionError(
            f"{path} can't be written. If it is open in Excel or another program, close it there. "
            "Otherwise check the folder's permissions."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
