"""The model that a BERT task starts with. Only the first worker needs the hub or the files."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.formats import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.core.optimizers import create_optimizer
from gluon_mp.encoders.flags import GluonNLPFlags, ModelFlags
from gluon_mp.encoders.tokenizer import TOKENIZER_FILE, Tokenizer, read_tokenizer
from gluon_mp.interop import bert_params
from gluon_mp.interop.bert_names import from_transformers
from gluon_mp.interop.hub import (
    NOT_ON_THE_HUB,
    Pretrained,
    architecture,
    gluonnlp_dataset,
    hub_name,
)
from gluon_mp.models.bert import Dropout
from gluon_mp.models.bert_heads import Headed
from gluon_mp.models.weights import place_weights, set_weights, weight_shapes
from gluon_mp.training.flags import UpdateFlags
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.schedules import linear_fall, scaled, warm_up
from gluon_mp.training.task import Files

_NO_PARAMS = GluonNLPFlags()


class Definition(NamedTuple):
    config: dict[str, Any]
    tokenizer: str
    tokenizer_config: dict[str, Any]
    gluonnlp_tokens: list[str] | None  # The vocabulary of the .params file to start from.


class Start:
    """All of a task that follows from the model's flags. The task builds the head."""

    def __init__(
        self,
        model: ModelFlags,
        update: UpdateFlags,
        max_len: int,
        job: Job,
        folder: RunFolder,
        theirs: GluonNLPFlags = _NO_PARAMS,
    ) -> None:
        self._model, self._theirs, self._seed = model, theirs, update.seed
        self._job, self._folder = job, folder
        self._params = theirs.model_parameters or theirs.pretrained_bert_parameters
        self.name = hub_name(model.bert_model, model.bert_dataset)
        self.definition = Definition(*job.workers.decide(self._read_definition))
        config = self.definition.config
        self.shape, self.tokenizer = (
            architecture(config),
            Tokenizer(self.definition.tokenizer, max_len),
        )
        if max_len > (room := self.shape.positions - self.shape.first_position):
            raise UserError(f"--max_len {max_len} is past the model's {room} positions.")
        self.ids = self.tokenizer.vocabulary()
        if (needed := max(self.ids.values()) + 1) > self.shape.words:
            raise UserError(
                f"The tokenizer has {needed} tokens, and the model only {self.shape.words}."
            )
        self.tokens = self.definition.gluonnlp_tokens or sorted(self.ids, key=self.ids.__getitem__)
        rates = [
            config.get(f"{k}_dropout_prob", 0.1) for k in ("hidden", "attention_probs", "hidden")
        ]
        self.dropout = Dropout(*(rates if update.dropout is None else [update.dropout] * 3))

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
            self.settings[flag] = (path := getattr(theirs, flag)) and path.name

    def place(self, net: Headed) -> bool:
        """Put the network on the job's devices, with its first weights. True if its head is new."""
        place_weights(net, None, self._job.contexts)

        def load() -> None:  # The first update's store sends them to the other workers.
            if not self._folder.resumed():
                set_weights(net, self._first_weights(weight_shapes(net)))

        self._job.workers.decide(load)
        return not self._theirs.model_parameters

    def _read_definition(self) -> Definition:
        """A resume takes it from the run folder, and so needs no network."""
        dataset = gluonnlp_dataset(self._model.bert_model, self._model.bert_dataset)
        if dataset == NOT_ON_THE_HUB and not self._params:
            raise UserError(
                f"The hub has no weights for --bert_dataset {dataset}. Give GluonNLP's file as "
                "--pretrained_bert_parameters, with --bert_vocab."
            )
        tokens = None
        if self._params:
            tokens = bert_params.find_tokens(self._params, self._theirs.bert_vocab, dataset)
        if (run := self._folder.resumed()) and (tokenizer := self._folder.saved(TOKENIZER_FILE)):
            card = run["model"]
            return Definition(card["config"], tokenizer.decode(), card["tokenizer_config"], tokens)
        pretrained = Pretrained(self.name)
        config = pretrained.config()
        return Definition(config, *read_tokenizer(pretrained, config["model_type"]), tokens)

    def _first_weights(self, shapes: dict[str, tuple[int, ...]]) -> Tensors:
        if self._params:
            outputs = shapes["head.bias"][0] if self._theirs.model_parameters else None
            loaded = bert_params.import_params(
                self._params, self.shape, self.tokens, self.ids, outputs
            )
        else:
            loaded = from_transformers(Pretrained(self.name).weights(), self.shape, self.name)
        if "pooler.weight" in shapes.keys() - loaded.keys():
            source = self._params or self.name
            log.info(f"{source} has no pooler, so that starts at random, as the head does.")
        head = {name: shape for name, shape in shapes.items() if not name.startswith("encoder.")}
        return draw_weights(head, self._seed) | loaded


def draw_weights(shapes: dict[str, tuple[int, ...]], seed: int) -> Tensors:
    """As BERT starts: matrices from N(0, 0.02 squared), LayerNorm's scales at 1, the rest at 0."""
    random = np.random.default_rng(seed)
    return {
        name: random.normal(name.endswith("norm.weight"), 0.02 * (len(shape) - 1), shape).astype(
            np.float32
        )
        for name, shape in shapes.items()
    }
