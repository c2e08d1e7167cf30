"""Runs exported folders with gluon_mp out of reach: batches of rows in, their logits out."""

import json
import sys

import numpy as np

sys.modules["gluon_mp"] = sys.modules["gluonnlp"] = None
np.bool = bool  # MXNet needs it, and newer NumPys lack it.

import mxnet as mx  # noqa: E402
from tokenizers import Tokenizer  # noqa: E402


def serve(folder, batches):
    net = mx.gluon.SymbolBlock.imports(
        f"{folder}/model-symbol.json", ["data0", "data1", "data2"], f"{folder}/model-0000.params"
    )
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    for batch in batches:
        rows = tokenizer.encode_batch([row[0] if len(row) == 1 else tuple(row) for row in batch])
        columns = zip(*((row.ids, row.type_ids, sum(row.attention_mask)) for row in rows))
        for row, values in zip(rows, net(*map(mx.nd.array, columns)).asnumpy()):
            yield (values[: sum(row.attention_mask)] if values.ndim == 2 else values).tolist()


batches = json.load(sys.stdin)
json.dump([list(serve(folder, batches)) for folder in sys.argv[1:]], sys.stdout)
