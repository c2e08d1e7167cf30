"""The weights in a `pytorch_model.bin`, read without PyTorch and without running its code.

The file is a pickle, which may name any function. Here a name only ever stands for one of a few
records, and the arrays are made from those once the pickle has ended.
"""

import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors

_OLDER_FORM = 0x1950A86A20F9469CFC6C  # The first value in a file from before PyTorch 1.6.
# NumPy lacks bfloat16. It is the upper half of a float32.
_FLOATS = {"Half": "<f2", "BFloat16": "<u2", "Float": "<f4", "Double": "<f8"}
_INTEGERS = {"Bool": "i1", "Byte": "i1", "Char": "i1", "Short": "i2", "Int": "i4", "Long": "i8"}
_STORAGES = {f"{kind}Storage": dtype for kind, dtype in (_FLOATS | _INTEGERS).items()}


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Records(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, str] = {}  # By storage.

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *fields: _Tensor(*fields[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return _STORAGES[name]
        raise pickle.UnpicklingError(
            f"it asks for {f'{module}.{name}'[:100]!r}, and no code in a file is ever run"
        )

    def persistent_load(self, saved: Any) -> str:
        _, dtype, key, *_ = saved
        if dtype not in _STORAGES.values() or any(saved[5:]):
            raise pickle.UnpicklingError("it holds a storage of an unknown kind")
        self.dtypes[key] = dtype
        return key


def read_torch_file(path: Path) -> Tensors:
    """Its floating-point tensors, in float32. Tied weights share their memory."""
    with path.open("rb") as file:
        read = _zip_form if file.peek(2).startswith(b"PK") else _older_form
        try:
            named, storages = read(file, path.stat().st_size)
            floats = {key: _in_float32(a) for key, a in storages if a.dtype.str in _FLOATS.values()}
            if not all(isinstance(tensor, _Tensor) for tensor in named.values()):
                raise ValueError("it holds more than weights by name")
            return {
                str(name): _view(floats[tensor.storage], tensor)
                for name, tensor in named.items()
                if tensor.storage in floats
            }
        except Exception as error:  # A damaged pickle can raise any.
            raise UserError(
                f"{path} is damaged, or is not a PyTorch file of weights alone: {error}. Save "
                "the model again with Transformers' save_pretrained."
            ) from error


_Contents = tuple[dict[str, Any], Iterator[tuple[str, np.ndarray]]]


def _zip_form(file: IO[bytes], size: int) -> _Contents:
    archive = zipfile.ZipFile(file)
    if sum(entry.file_size for entry in archive.infolist()) > 2 * size:
        raise ValueError("it is compressed, which PyTorch's files are not")
    folder = archive.namelist()[0].partition("/")[0]
    order = f"{folder}/byteorder"
    if order in archive.namelist() and archive.read(order) != b"little":
        raise ValueError("it is from a big-endian machine")
    records = _Records(archive.open(f"{folder}/data.pkl"))
    return records.load(), (
        (key, np.frombuffer(archive.read(f"{folder}/data/{key}"), dtype))
        for key, dtype in records.dtypes.items()
    )


def _older_form(file: IO[bytes], size: int) -> _Contents:
    """Five pickles, and then each storage's length and values."""
    if _Records(file).load() != _OLDER_FORM:
        raise ValueError("it does not begin as one")
    _version, _machine = _Records(file).load(), _Records(file).load()
    records = _Records(file)
    named, keys = records.load(), _Records(file).load()
    if set(keys) != set(records.dtypes):
        raise ValueError("some tensors have no values")

    def storage(key: str) -> np.ndarray:
        dtype, (count,) = np.dtype(records.dtypes[key]), struct.unpack("<Q", file.read(8))
        if count * dtype.itemsize > size - file.tell():
            raise ValueError("it is cut short")
        return np.frombuffer(file.read(count * dtype.itemsize), dtype)

    return named, ((key, storage(key)) for key in keys)


def _in_float32(values: np.ndarray) -> np.ndarray:
    if values.dtype.str == _FLOATS["BFloat16"]:
        return (values.astype("<u4") << 16).view("<f4")
    return values.astype(np.float32, copy=False)


def _view(values: np.ndarray, tensor: _Tensor) -> np.ndarray:
    """NumPy checks that it lies within the storage."""
    strides = [stride * values.itemsize for stride in tensor.strides]
    view: np.ndarray = np.ndarray(
        tensor.shape, values.dtype, values, tensor.offset * values.itemsize, strides
    )
    if view.size > values.size:
        raise ValueError("a tensor is larger than its values")
    return view
