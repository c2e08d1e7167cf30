"""The model that a BERT task starts with. Only the first worker needs the hub or the files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.formats import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.core.optimizers import create_optimizer
from gluon_mp.encoders.card import Card
from gluon_mp.encoders.flags import EncoderParamsFlags, ModelFlags
from gluon_mp.encoders.inheritance import inherit
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.source import Definition, definition_of_run, open_stored, read_definition
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop import bert_params
from gluon_mp.interop.bert_config import architecture, dropout
from gluon_mp.interop.gluonnlp_vocabulary import find_vocabulary
from gluon_mp.interop.hub import NOT_ON_THE_HUB, gluonnlp_dataset, hub_name
from gluon_mp.interop.tokenizer_files import TOKENIZER_FILE
from gluon_mp.models.bert_heads import Head
from gluon_mp.models.weights import place_weights, set_weights, weight_shapes
from gluon_mp.training.flags import UpdateFlags
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.schedules import linear_fall, scaled, warm_up
from gluon_mp.training.task import Files

_NO_PARAMS = EncoderParamsFlags()


class Start:
    """All of a task that follows from the model's flags."""

    def __init__(
        self,
        model: ModelFlags,
        update: UpdateFlags,
        max_len: int,
        job: Job,
        folder: RunFolder,
        theirs: EncoderParamsFlags = _NO_PARAMS,
        scratch: Callable[[], Definition] | None = None,
    ) -> None:
        """With `scratch`, the model is that one, with random weights."""
        self._model, self._theirs, self._update, self._max_len = model, theirs, update, max_len
        self._job, self._folder, self._scratch = job, folder, scratch
        self._params = theirs.classifier or theirs.pretrained_bert_parameters
        self.name = hub_name(model.bert_model, model.bert_dataset)
        gluonnlp_tokens = job.workers.decide(self._gluonnlp_tokens)
        self.definition = Definition(*job.workers.decide(self._read_definition))
        config, tokenizer, settings = self.definition
        self.shape, self.tokenizer = architecture(config), Tokenizer(tokenizer, max_len, settings)
        if max_len > self.shape.room:
            raise UserError(f"--max_len {max_len} is past the model's {self.shape.room} positions.")
        self.ids = self.tokenizer.vocabulary()
        self.tokens = gluonnlp_tokens or sorted(self.ids, key=self.ids.__getitem__)

        self.optimizer = create_optimizer(
            update.optimizer, wd=model.weight_decay, epsilon=model.epsilon
        )

        def rising(updates: int) -> int:
            return int(updates * model.warmup_ratio)

        self.schedule = scaled(update.lr, warm_up(rising), linear_fall(rising))
        self.files: Files = {TOKENIZER_FILE: self.definition.tokenizer.encode()}
        # By name alone, as a folder or file may move between two parts of a run.
        self.settings: dict[str, Any] = {"bert_model": Path(self.name).name}
        for flag in ("model_parameters", "pretrained_bert_parameters"):
            self.settings[flag] = (path := getattr(theirs, flag, None)) and path.name

    def place(
        self,
        head: Head,
        classes: list[str] | None = None,
        own: dict[str, Any] | None = None,
        batch_size: int = 32,
    ) -> Model:
        """The network with that head on the job's devices, with its first weights."""
        config, _, settings = self.definition
        card = Card(config, settings, head, classes, self._max_len, own or {})
        net = card.network(self._job.kernels, dropout(config, head, self._update.dropout))
        place_weights(net, None, self._job.contexts)

        def load() -> bool:  # The first update's store sends the weights to the other workers.
            if run := self._folder.resumed():
                return run["model"]["new_head"]
            shapes, found = weight_shapes(net), self._first_weights(card)
            new = shapes.keys() - found.keys()
            # All above the encoder is drawn, so that a seed's head does not depend on what is kept.
            drawn = {k: v for k, v in shapes.items() if k in new or not k.startswith("encoder.")}
            set_weights(net, draw_weights(drawn, self._update.seed) | found)
            for layer in ("pooler", "next_sentence") if found else ():
                if f"{layer}.bias" in new:
                    source = self._params or self.name
                    log.info(f"{source} has no {layer} layer, so that starts at random.")
            return bool({"head.bias", "output.bias"} & new)

        card = replace(card, new_head=self._job.workers.decide(load))
        return Model(net, self.tokenizer, card, self._job, batch_size)

    def _gluonnlp_tokens(self) -> list[str] | None:
        """The vocabulary of the .params file to start from."""
        dataset = gluonnlp_dataset(self._model.bert_model, self._model.bert_dataset)
        if self._params:
            return find_vocabulary(self._params, self._theirs.bert_vocab, dataset).tokens
        if dataset == NOT_ON_THE_HUB:
            raise UserError(
                f"The hub has no weights for --bert_dataset {dataset}. Give GluonNLP's file as "
                "--pretrained_bert_parameters, with --bert_vocab."
            )
        return None

    def _read_definition(self) -> Definition:
        """A resume takes it from the run folder, and so needs no network."""
        if (run := self._folder.resumed()) and (self._folder.path / TOKENIZER_FILE).exists():
            return definition_of_run(self._folder.path, run)
        return self._scratch() if self._scratch else read_definition(self.name)

    def _first_weights(self, card: Card) -> Tensors:
        if self._scratch:
            return {}
        if not self._params:
            return inherit(open_stored(self.name, self.definition), card)
        if self.shape.family == "distilbert":
            raise UserError(f"{self._params} can start a BERT or RoBERTa, and not {self.name}.")
        outputs = card.outputs if self._theirs.classifier else None
        if outputs is None:
            log.info(f"The head is new: {self._params} is read as an encoder.")
        saved = bert_params.read_saved(self._params)
        saved = saved if outputs else saved._replace(head=None)
        return bert_params.import_params(saved, self.shape, self.tokens, self.ids)


def draw_weights(shapes: dict[str, tuple[int, ...]], seed: int) -> Tensors:
    """As BERT starts: matrices from N(0, 0.02 squared), LayerNorm's scales at 1, the rest at 0."""
    random = np.random.default_rng(seed)
    return {
        name: random.normal(name.endswith("norm.weight"), 0.02 * (len(shape) - 1), shape).astype(
            np.float32
        )
        for name, shape in shapes.items()
    }
