"""The losses of a pre-training model, and its guesses on a text whose masks are fixed."""

import operator
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.data.cache import digest
from gluon_mp.encoders.model import Model
from gluon_mp.models.bert_heads import Pretrainer, cross_entropy
from gluon_mp.models.graph import Graph
from gluon_mp.ops.arrays import Array, on_host
from gluon_mp.ops.dropout import NO_NOISE, Noise
from gluon_mp.tasks.pretraining.examples import FIXED, Examples, collate
from gluon_mp.training.inference import Computation, infer
from gluon_mp.training.intervals import RowScores, summed
from gluon_mp.training.task import Metrics


def losses(
    net: Pretrainer,
    noise: Noise,
    ids: Array,
    types: Array,
    lengths: Array,
    places: Array,
    words: Array,
    is_random: Array = None,
    with_guesses: bool = False,
) -> dict[str, Array]:
    """Of each masked place, and with `is_random` of each pair."""
    tokens = net(ids, types, lengths, noise)
    masked = net.masked(tokens, places)
    found = {"mlm": net.output.losses(masked, words)}
    if with_guesses:
        found["guesses"] = net.output.best(masked, 1)[1]
    if is_random is not None:
        logits = net.next_sentence_logits(tokens)
        found["nsp"] = cross_entropy(net.ops, logits, is_random)
        if with_guesses:
            found["pair_logits"] = logits
    return found


class Scored(NamedTuple):
    metrics: Metrics
    words: np.ndarray  # That were masked, in all rows.
    guesses: list[list[int]]  # For each row.
    by_row: RowScores


class Scorer:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._graph = Graph(
            model.net, lambda **inputs: losses(model.net, NO_NOISE, **inputs, with_guesses=True)
        )

    def score(self, examples: Examples) -> Scored:
        job, pairs = self._model.job, examples.form.pairs

        def compute(rows: np.ndarray, context: mx.Context) -> Computation:
            drawn = [examples.draw(row, *FIXED) for row in rows.tolist()]
            inputs = collate(drawn, pairs, job.kernels.multiple).inputs
            outputs = self._graph(context, **inputs)
            yield
            found = {name: on_host(values) for name, values in outputs.items()}
            ends = np.cumsum([len(example.chosen) for example in drawn])
            mlm, words, guesses = (
                np.split(values.ravel(), ends)[:-1]
                for values in (found["mlm"], inputs["words"], found["guesses"])
            )
            columns: list[Any] = [[part.sum(dtype=float) for part in mlm], words, guesses]
            if pairs:
                columns += [found["nsp"], found["pair_logits"].argmax(1) == inputs["is_random"]]
            return [[value.tolist() for value in row] for row in zip(*columns)]

        rows = infer(job, examples.lengths, self._model.batch_size, compute, "Validating")
        _, words, guesses, *_ = zip(*rows)
        sums = [
            [len(true), loss, sum(map(operator.eq, true, guessed)), 1, *of_pair]
            for loss, true, guessed, *of_pair in rows
        ]
        meaning = f"{'sentence pairs' if pairs else 'text'} with the masks {digest(words)[:8]}"
        by_row = summed(sums, _of_sums, meaning, ["nsp_accuracy"])
        return Scored(by_row.metrics(), np.concatenate(words).astype(int), list(guesses), by_row)


def _of_sums(sums: np.ndarray) -> Metrics:
    words, loss, right, rows, *of_pairs = sums.tolist()
    metrics = {"loss": loss / max(words, 1), "mlm_accuracy": right / max(words, 1)}
    if of_pairs:
        nsp, accuracy = (total / rows for total in of_pairs)
        metrics |= {"nsp_accuracy": accuracy, "mlm_loss": metrics["loss"], "nsp_loss": nsp}
        metrics["loss"] += nsp
    return metrics
