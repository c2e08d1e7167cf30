"""From texts to vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.data.account import Account
from gluon_mp.data.corpus import Sequences, chunks
from gluon_mp.encoders.model import Model, encoder_inputs
from gluon_mp.encoders.tokenizer import Encoded
from gluon_mp.interop.sentence_modules import Modules
from gluon_mp.models.graph import Graph
from gluon_mp.ops.arrays import Array, on_host
from gluon_mp.ops.dropout import NO_NOISE, Noise
from gluon_mp.training.inference import Computation, infer_with_encoder

_CHUNK = 8192  # Texts. Enough to find batches of one length among them.


class Text(NamedTuple):
    prompt: str
    text: str


class TextEncoder:
    def __init__(self, model: Model) -> None:
        self.model, self.modules = model, Modules.of(model.config.own)
        self._graph = Graph(model.net, self.objective)

    def objective(
        self, noise: Noise = NO_NOISE, *, ids: Array, types: Array, lengths: Array, prompts: Array
    ) -> dict[str, Array]:
        return {"vectors": self.model.net(ids, types, lengths, noise, prompts)}

    def tokenise(self, texts: Sequence[Text], account: Account) -> Encoded:
        return self.model.encode([(prompt + text,) for prompt, text in texts], account, "texts")

    def prompt_lengths(self, texts: Sequence[Text]) -> np.ndarray:
        """With the token before a prompt, and without the one that would end it."""
        tokenizer, lengths = self.model.tokenizer, {"": 0}
        for prompt in {text.prompt for text in texts} - {""}:
            lengths[prompt] = len(tokenizer.encode([(prompt,)]).ids[0]) - tokenizer.frame(False)[2]
        return np.array([lengths[text.prompt] for text in texts], np.int32)

    def vectors(self, texts: Sequence[Text]) -> np.ndarray:
        """(texts, dimensions) in float32, on every worker."""
        found = np.empty((len(texts), self.model.net.dimensions), np.float32)
        for number, chunk in enumerate(chunks(texts, _CHUNK)):
            found[number * _CHUNK :][: len(chunk)] = self._of_chunk(chunk)
        return found

    def _of_chunk(self, texts: Sequence[Text]) -> list:
        model, job = self.model, self.model.job
        encoded, prompts = self.tokenise(texts, model.account), self.prompt_lengths(texts)
        ids, types = Sequences.of(encoded.ids), Sequences.of(encoded.types)
        model.count_unknown(ids, model.account)

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            inputs = encoder_inputs(ids, types, rows, job.kernels.multiple)
            vectors = self._graph(context, **inputs, prompts=prompts[rows])["vectors"]
            yield
            values = on_host(vectors)
            return list(values) if job.workers.size == 1 else values.tolist()  # Workers send JSON.

        return infer_with_encoder(job, ids.lengths, model.batch_size, compute, None)
