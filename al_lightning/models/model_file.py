"""``model.pt`` on disk: arrays and plain values, and no code. See ``docs/formats.md``."""

import io
import json
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from typing_extensions import override

from al_lightning._checks import check_version
from al_lightning._files import write_whole

FORMAT_VERSION = 3
_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
}
_DAMAGE = (
    *(AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError),
    *(SafetensorError, pickle.UnpicklingError, zipfile.BadZipFile),
)


def write(path: Path, content: Mapping[str, Any]) -> None:
    """Each value is one that JSON can hold, or a dict of tensors."""
    arrays, values = {}, {}
    for key, value in content.items():
        if isinstance(value, Mapping) and any(isinstance(x, Tensor) for x in value.values()):
            for name, tensor in value.items():  # copied, since safetensors refuses tied weights
                arrays[f"{key}/{name}"] = tensor.detach().to("cpu", copy=True).contiguous()
        else:
            values[key] = value
    text = json.dumps(values)
    metadata = {"version": str(FORMAT_VERSION), "values": text, "crc32": _checksum(text, arrays)}
    write_whole(path, save(arrays, metadata))


def read(path: Path) -> dict[str, Any]:
    """What was written, with its ``version``."""
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    try:
        content = _read_version_1_or_2(path) if is_zip else _read(path)
        version = content["version"]
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is not a model file, or is damaged. `al-lightning run` leaves one as model.pt."
        ) from error
    check_version(f"The model {path}", version, FORMAT_VERSION)
    return content


def _read(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        metadata, names = file.metadata(), file.keys()
        content: dict[str, Any] = {"version": int(metadata["version"])}
        if content["version"] > FORMAT_VERSION:
            return content
        arrays = {name: file.get_tensor(name).clone() for name in names}  # frees the file
    if _checksum(metadata["values"], arrays) != metadata["crc32"]:
        raise ValueError("Its checksum is wrong.")
    for name, tensor in arrays.items():
        key, _, name = name.partition("/")
        content.setdefault(key, {})[name] = tensor
    return json.loads(metadata["values"]) | content


def _checksum(text: str, arrays: dict[str, Tensor]) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(name.encode(), crc)
        crc = zlib.crc32(arrays[name].flatten().view(torch.uint8).numpy().data, crc)
    return str(crc)


def _read_version_1_or_2(path: Path) -> dict[str, Any]:
    """Not by ``torch.load``, in which a crafted file could run code before torch 2.10."""
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        content = _PlainUnpickler(io.BytesIO(archive.read(f"{folder}/data.pkl"))).load()
        for name, ((_, dtype, key, *_), offset, shape, strides, *_) in content["weights"].items():
            data = torch.frombuffer(bytearray(archive.read(f"{folder}/data/{key}")), dtype=dtype)
            content["weights"][name] = data.as_strided(shape, strides, offset)
    return content


class _PlainUnpickler(pickle.Unpickler):
    """Imports nothing and builds no object. A tensor stays the tuple that describes it."""

    @override
    def find_class(self, module: str, name: str) -> Any:
        return {**_STORAGES, "OrderedDict": dict, "_rebuild_tensor_v2": lambda *args: args}[name]

    @override
    def persistent_load(self, pid: Any) -> Any:
        return pid
