import json
import os
import pickle
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gluon_mp.base.errors import UserError
from gluon_mp.interop.hub import Pretrained
from gluon_mp.interop.torch_file import read_torch_file

from support.models import assert_close
from support.pretrained import random_weights, write_model

SAVE = """
import torch, safetensors.torch
table = torch.randn(5, 4)
named = {"table": table, "tied": table, "turned": table.T, "part": table[1:4, 2:]}
named |= {"half": table.half(), "brain": table.bfloat16(), "double": table.double()}
named |= {"parameter": torch.nn.Parameter(table + 1), "none": torch.zeros(0, 3)}
state = torch.nn.Linear(2, 3).state_dict()
state.update(named)
safetensors.torch.save_file({k: v.float().contiguous().clone() for k, v in state.items()}, "floats")
state["position_ids"] = torch.arange(7).expand(3, -1)
torch.save(state, "zip.bin")
torch.save(state, "older.bin", _use_new_zipfile_serialization=False)
"""


def save_as_zip(path, weights, offset=0):
    """As torch.save does, with the pickle's opcodes written out."""

    def value(item):
        return pickle.dumps(item, 0)[:-1]

    entries = b""
    with zipfile.ZipFile(path, "w") as archive:
        for key, (name, array) in enumerate(weights.items()):
            archive.writestr(f"model/data/{key}", array.tobytes())
            storage = b"(Vstorage\nctorch\nFloatStorage\nV%d\nVcpu\nI%d\ntQ" % (key, array.size)
            layout = value(offset) + value(array.shape) + value([s // 4 for s in array.strides])
            entries += value(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(%btR" % (
                storage + layout
            )
        archive.writestr("model/data.pkl", b"(%bd." % entries)


def test_a_model_with_only_pytorch_model_bin_loads_whole_or_in_shards(tmp_path):
    folder, weights = write_model(tmp_path / "model"), random_weights()
    (folder / "model.safetensors").unlink()
    names = {name: f"part-{number % 2}.bin" for number, name in enumerate(weights)}
    for shard in set(names.values()):
        save_as_zip(folder / shard, {k: v for k, v in weights.items() if names[k] == shard})
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": names}))
    assert_close(Pretrained(str(folder)).weights(), weights, 0)
    save_as_zip(folder / "pytorch_model.bin", {"other": np.ones(2, "float32")})
    assert list(Pretrained(str(folder)).weights()) == ["other"]


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_in_a_file_runs(tmp_path, zipped):
    path, made = tmp_path / "model.bin", tmp_path / "made"
    program = b"cos\nmkdir\n(V%b\ntR." % bytes(made)
    path.write_bytes(program)
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", program)
    with pytest.raises(UserError, match=r"asks for 'os\.mkdir'"):
        read_torch_file(path)
    assert not made.exists()


def tensor(name, size, stride):
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI16\ntQ"
    layout = b"I0\n(I%d\nt(I%d\nt" % (size, stride)
    return b"V%d\nctorch._utils\n_rebuild_tensor_v2\n(%btR" % (name, storage + layout)


@pytest.mark.parametrize(
    ("program", "packing", "cause"),
    [
        (b"}r\0\0\0\2.", 0, "too much memory"),
        (b"ccollections\nOrderedDict\n)R" + b"}b" * 9 + b".", 0, "too much memory"),
        (b"ccollections\nOrderedDict\n((Va\nN\x86ttR.", 0, "no attribute 'pop'"),
        (b"V" + b"a" * 2**21 + b"\n.", 0, "no newline"),
        (b"(%bd." % tensor(0, 5, 2**60), 0, "outside its values"),
        (b"(%bd." % tensor(0, 2**30, 0), 0, "far larger"),
        (b"(%bd." % b"".join(tensor(name, 16, 1) for name in range(9)), 0, "far larger"),
        (b"}.", zipfile.ZIP_BZIP2, "compressed"),
    ],
    ids=["memo", "attributes", "copies", "length", "stride", "repeats", "ties", "packed"],
)
def test_a_small_file_takes_little_memory_and_reads_no_other(tmp_path, program, packing, cause):
    with zipfile.ZipFile(tmp_path / "model.bin", "w", packing) as archive:
        archive.writestr("model/data.pkl", program)
        archive.writestr("model/data/0", bytes(64))
    with pytest.raises(UserError, match=cause):
        read_torch_file(tmp_path / "model.bin")


def test_a_damaged_file_is_named(tmp_path):
    path, weights = tmp_path / "model.bin", {"a": np.ones((2, 3), "float32")}
    save_as_zip(path, weights)
    whole = path.read_bytes()
    save_as_zip(path, weights, offset=1)
    for content in (path.read_bytes(), whole[:-30], b"", b"version https://git-lfs"):
        path.write_bytes(content)
        with pytest.raises(UserError, match=r"model\.bin is damaged"):
            read_torch_file(path)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("GLUON_MP_PEER_PYTHON"), reason="needs PyTorch")
def test_both_forms_that_pytorch_saves(tmp_path):
    subprocess.run([os.environ["GLUON_MP_PEER_PYTHON"], "-c", SAVE], cwd=tmp_path, check=True)
    for name in ("zip.bin", "older.bin"):
        assert_close(read_torch_file(Path(tmp_path, name)), load_file(tmp_path / "floats"), 0)
