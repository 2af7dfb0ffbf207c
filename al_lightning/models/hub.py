"""The files of a model that is on Hugging Face or in a folder."""

import importlib.util
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def model_file(source: str, name: str) -> Path | None:
    """Where the model's file ``name`` is, after a download if need be. None if it has none.

    Raises:
        FileNotFoundError: If only Hugging Face could tell, and it is out of reach.
    """
    if Path(source).is_dir():
        return path if (path := Path(source, name)).is_file() else None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    if (cached := try_to_load_from_cache(source, name)) is not None:
        return Path(cached) if isinstance(cached, str) else None  # an absence is cached too
    try:
        return Path(hf_hub_download(source, name))
    except LocalEntryNotFoundError as error:
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
            raise
        return None  # a mirror's 404 lacks the header by which the client tells a missing file
    except EntryNotFoundError:
        return None


def model_json(source: str, name: str) -> Any:
    """The content of a JSON file of the model, or ``{}`` if it has none."""
    path = model_file(source, name)
    return {} if path is None else json.loads(path.read_bytes())


def check_exists(kind: str, name: str) -> None:
    """Catch a misspelt name, without importing torch."""
    with loading(kind, name):
        if model_file(name, "config.json") is None:
            raise FileNotFoundError("No model of that name was found.")


@contextmanager
def loading(kind: str, name: str) -> Iterator[None]:
    """Explain whatever goes wrong as a backbone of ``kind``, "image" or "text", is loaded."""
    package = "timm" if kind == "image" else "transformers"
    if importlib.util.find_spec(package) is None:
        raise ImportError(
            f"A pretrained backbone needs {package}. Install al-lightning with its extra "
            "`pretrained`: in a clone, `pip install '.[pretrained]'`."
        )
    wanted = "a timm, CLIP or SigLIP model" if kind == "image" else "a transformers model of text"
    try:
        yield
    except (AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise OSError(
            f"The backbone {name!r} can't be loaded. {error}\n`data.backbone` takes {wanted} on "
            "Hugging Face, or a folder that holds one."
        ) from error
