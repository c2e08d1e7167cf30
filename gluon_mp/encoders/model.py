"""A network on its devices, with its tokenizer and config: what a task's predictor is made of."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.cluster.job import Job
from gluon_mp.data.account import Account, Fate
from gluon_mp.data.corpus import Sequences
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.encoders.tokenizer import Encoded, Tokenizer
from gluon_mp.models.graph import Graph
from gluon_mp.ops.arrays import Array, on_host
from gluon_mp.training.inference import Computation, infer_with_encoder

UNKNOWN = Fate(
    "tokens",
    "are unknown to the model's vocabulary",
    "Check --encoding, or choose a model for this language (--bert_model in training).",
    tolerated=0.05,
    is_loss=True,
)


@dataclass
class Model:
    net: Any  # What `config.network` gives.
    tokenizer: Tokenizer
    config: ModelConfig
    job: Job
    batch_size: int
    has_asked_len: bool = (
        False  # The model config's max_len is the user's, and not that of training.
    )

    def __post_init__(self) -> None:
        net = self.net

        def logits(ids: Array, types: Array, lengths: Array) -> dict[str, Array]:
            return {"logits": net(ids, types, lengths)}

        self.graph: Callable[..., dict[str, Array]] = Graph(net, logits)
        self.account = Account()  # Of the rows since its last report.
        self._frame_ids, self._unknown_id = set(self.tokenizer.wrap([], [])[0]), None
        with contextlib.suppress(UserError):  # A vocabulary of bytes needs no such token.
            self._unknown_id = self.tokenizer.special("unk")

    def encode(
        self, rows: Sequence[Sequence[str]], account: Account, unit: str = "rows"
    ) -> Encoded:
        encoded = self.tokenizer.encode(rows)
        cut = Fate(unit, f"are truncated to {self.config.max_len} tokens", "See --max_len.")
        account.count(cut, encoded.truncated, of=len(rows))
        return encoded

    def count_unknown(self, ids: Sequences, account: Account) -> None:
        if self._unknown_id is not None:
            tokens = ids.lengths.sum() - sum(map(ids.count, self._frame_ids))
            account.count(UNKNOWN, ids.count(self._unknown_id), of=tokens)

    def with_max_len(self, max_len: int | None) -> "Model":
        if max_len is None:
            return self
        if not 8 <= max_len <= (room := self.config.shape.room):
            raise UserError(f"--max_len must be from 8 to the model's {room}, not {max_len}.")
        other, definition = copy.copy(self), self.tokenizer.whole.to_str()
        other.config, other.has_asked_len = replace(self.config, max_len=max_len), True
        other.tokenizer = Tokenizer(definition, max_len, self.config.tokenizer_config)
        return other

    def logits(
        self,
        ids: Sequences,
        types: Sequences,
        keep: Callable[[int, np.ndarray], Any] = lambda row, logits: logits.tolist(),
        label: str | None = "Predicting",  # Of the progress bar.
    ) -> list[Any]:
        """The JSON value that `keep` makes of each row's logits, in order, on every worker.

        They are (outputs,), or (the row's tokens, outputs) for tags and answers.
        """
        lengths, multiple = ids.lengths, self.job.kernels.multiple
        self.count_unknown(ids, self.account)

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            found = self.graph(context, **encoder_inputs(ids, types, rows, multiple))["logits"]
            yield
            return [
                keep(row, values[: lengths[row]] if values.ndim == 2 else values)
                for row, values in zip(rows.tolist(), on_host(found))
            ]

        return infer_with_encoder(self.job, lengths, self.batch_size, compute, label)


def encoder_inputs(
    ids: Sequences, types: Sequences, rows: np.ndarray, multiple: int = 1
) -> dict[str, np.ndarray]:
    padded, lengths = ids.padded(rows, multiple)
    return {"ids": padded, "types": types.padded(rows, multiple)[0], "lengths": lengths}
