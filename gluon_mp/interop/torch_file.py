"""The weights in a `pytorch_model.bin`, read without PyTorch and without running its code.

The file is a pickle, which may name any function. Here a name only ever stands for one of a few
records, and the arrays are made from those once the pickle has ended.
"""

import io
import operator
import pickle
import pickletools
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
_FLOATS = {"Half": "<f2", "BFloat16": "<u2", "Float": "<f4", "Double": "<f8"}
_INTEGERS = {"Bool": "i1", "Byte": "i1", "Char": "i1", "Short": "i2", "Int": "i4", "Long": "i8"}
_STORAGES = {f"{kind}Storage": dtype for kind, dtype in (_FLOATS | _INTEGERS).items()}
_LONGEST_PICKLE = 2**21  # Bytes. A tensor takes under 200.
_MOST_TIES = 8  # How often, on average, the tensors may hold each value. Their users copy them.


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Records(pickle.Unpickler):
    """Of the next pickle in a file. Its memory is in proportion to its length."""

    def __init__(self, file: IO[bytes]) -> None:
        start, data, builds = file.tell(), io.BytesIO(file.read(_LONGEST_PICKLE)), 0
        for step, argument, _ in pickletools.genops(data):
            builds += step.name == "BUILD"  # Which copies a dict. PyTorch's files have one.
            # The memo is an array, as long as its highest index.
            if builds > 8 or step.name.endswith("PUT") and int(argument or 0) > _LONGEST_PICKLE:
                raise pickle.UnpicklingError("it asks for too much memory")
        file.seek(start + data.tell())
        super().__init__(io.BytesIO(data.getvalue()), encoding="utf-8")
        self.dtypes: dict[str, str] = {}  # By storage.

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            # Python 2 gave it a list, which is used up, so that it cannot be copied many times.
            return lambda pairs=(): OrderedDict(pairs.pop(0) for _ in range(len(pairs)))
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
        if dtype not in _STORAGES.values() or not isinstance(key, str) or any(saved[5:]):
            raise pickle.UnpicklingError("it holds a storage of an unknown kind")
        self.dtypes[key] = dtype
        return key


def read_torch_file(path: Path) -> Tensors:
    """Its floating-point tensors, in float32. Tied weights share their memory."""
    with path.open("rb") as file:
        read = _zip_form if file.peek(2).startswith(b"PK") else _older_form
        try:
            named, storages = read(file, path.stat().st_size)
            floats = {key: in_float32(a) for key, a in storages if a.dtype.str in _FLOATS.values()}
            if not all(isinstance(k, str) and isinstance(v, _Tensor) for k, v in named.items()):
                raise ValueError("it holds more than weights by name")
            views = {
                k: _view(floats[v.storage], v) for k, v in named.items() if v.storage in floats
            }
            held, stored = (sum(a.size for a in part.values()) for part in (views, floats))
            if held > _MOST_TIES * stored:
                raise ValueError("its tensors are far larger than their values")
            return views
        except Exception as error:  # A damaged pickle can raise any.
            raise UserError(
                f"{path} is damaged, or is not a PyTorch file of weights alone: {error}. Save "
                "the model again with Transformers' save_pretrained."
            ) from error


_Contents = tuple[dict[str, Any], Iterator[tuple[str, np.ndarray]]]


def _zip_form(file: IO[bytes], size: int) -> _Contents:
    archive = zipfile.ZipFile(file)
    entries = archive.infolist()
    if (
        any(one.compress_type for one in entries)
        or sum(one.compress_size for one in entries) > size
    ):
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


def in_float32(values: np.ndarray) -> np.ndarray:
    """NumPy lacks bfloat16, so that comes as uint16. It is the upper half of a float32."""
    if values.dtype.str == _FLOATS["BFloat16"]:
        return (values.astype("<u4") << 16).view("<f4")
    return values.astype(np.float32, copy=False)


def _view(values: np.ndarray, tensor: _Tensor) -> np.ndarray:
    """NumPy's own check that it lies within the storage can overflow."""
    shape, strides = (list(map(operator.index, part)) for part in (tensor.shape, tensor.strides))
    if 0 in shape:
        return np.zeros(shape, values.dtype)
    last = tensor.offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if min([tensor.offset, *shape, *strides]) < 0 or last >= values.size:
        raise ValueError("a tensor lies outside its values")
    steps = [stride * values.itemsize for stride in strides]
    return np.ndarray(shape, values.dtype, values, tensor.offset * values.itemsize, steps)
