"""Errors and warnings as a command's user wants them: the message, without the traceback."""

import dis
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from al_lightning.labels.store import LabelStoreError

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_SET_UP_FAULTS = OSError, ModuleNotFoundError, LabelStoreError  # of files and of the installation


@contextmanager
def plain_messages(*also: type[Exception]) -> Iterator[None]:
    """Exit with the message of a fault in the input, or of an error of the types ``also``.

    A bug keeps its traceback. With ``HYDRA_FULL_ERROR=1``, every error does.
    """
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            yield
        except Exception as error:
            is_fault = isinstance(error, (*_SET_UP_FAULTS, *also)) or _is_refusal(error)
            if not is_fault or os.environ.get("HYDRA_FULL_ERROR") == "1":
                raise
            raise SystemExit(f"Error: {error}") from error


def _is_refusal(error: Exception) -> bool:
    """Whether one of this package's own checks raised it, and so has named the cause and the cure.

    A bug's error of the same type begins in a library, or in an operation that is no ``raise``.
    """
    origin = error.__traceback__
    if origin is None or not isinstance(error, ValueError | TypeError | ImportError):
        return False
    while origin.tb_next is not None:
        origin = origin.tb_next
    frame = origin.tb_frame
    is_ours = frame.f_code.co_filename.startswith(_PACKAGE)
    return is_ours and dis.opname[frame.f_code.co_code[origin.tb_lasti]] == "RAISE_VARARGS"


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)
