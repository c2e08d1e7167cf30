"""The model that a BERT task starts with. Only the first worker needs the hub or the files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.config.schema import values_of
from gluon_mp.encoders.inheritance import inherit, inherited_classes, why_new, with_known
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.encoders.params_source import Told, open_encoder, open_params
from gluon_mp.encoders.source import PINNED_KEY, Definition, Stored, definition_of_run, open_stored
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.bert_config import architecture, dropout
from gluon_mp.interop.gluonnlp_vocabulary import VOCABULARY_FILE, read_vocabulary, tokens_by_id
from gluon_mp.interop.heads import REGRESSION, SINGLE_LABEL, Head
from gluon_mp.interop.hub import NOT_ON_THE_HUB, hub_name
from gluon_mp.interop.tokenizer_files import TOKENIZER_FILE
from gluon_mp.models.weights import weight_shapes
from gluon_mp.optimizers.choice import create_optimizer
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.schedules import Schedule, linear_fall, scaled, warm_up
from gluon_mp.training.start import Start
from gluon_mp.training.task import Files

_PARAMS = ("model_parameters", "pretrained_bert_parameters")


class EncoderStart(Start):
    """All of a task that follows from the model's flags. Call `open`, and then `place`."""

    def __init__(
        self,
        flags: Any,
        job: Job,
        folder: RunFolder,
        scratch: Callable[[], Definition] | None = None,
    ) -> None:
        """With `scratch`, the model is that one, with random weights."""
        self._scratch = scratch
        self._values = values = values_of(flags)
        self._told = Told.of(values)
        self._stored: Stored | None = None  # On the first worker, from `open` until `place`.
        self._whole, self._encoder = map(values.get, _PARAMS)
        params, model = self._whole or self._encoder, self._told.bert_model
        try:
            model = hub_name(model, self._told.bert_dataset)
        except UserError:
            if not params:  # A .params file's corpus may be any.
                raise
        self.name = str(params or model)
        super().__init__(job, folder, {"bert_model": model} | {k: values.get(k) for k in _PARAMS})
        self.optimizer = create_optimizer(
            values["optimizer"], wd=values["weight_decay"], epsilon=values["epsilon"]
        )
        self.schedule = self.schedule_to(values["lr"])

    def schedule_to(self, peak: float) -> Schedule:
        def rising(updates: int) -> int:
            return int(updates * self._values["warmup_ratio"])

        return scaled(peak, warm_up(rising), linear_fall(rising))

    def open(
        self, head: Head, classes: Sequence[str] = (), *, fixed: bool = False, glue: bool = False
    ) -> list[str]:
        """The run's classes: those that the model knows, and then the others of the data's.

        `fixed` ones stay as they are. So do a `glue` task's, whose order is GluonNLP's.
        """
        definition, classes = self._job.workers.decide(
            lambda: self._choose(head, list(classes), fixed or glue, glue)
        )
        config, tokenizer, settings = self.definition = Definition(*definition)
        self.shape = architecture(config)
        self.earlier = self._job.workers.decide(lambda: self._earlier_record(head))
        max_len = self._values["max_len"] or self.earlier.get("max_len", self.shape.room)
        self.tokenizer = Tokenizer(tokenizer, max_len, settings)
        if max_len > self.shape.room:
            raise UserError(f"--max_len {max_len} is past the model's {self.shape.room} positions.")
        self._config = ModelConfig(config, settings, head, list(classes) or None, max_len)
        self.files: Files = {TOKENIZER_FILE: tokenizer.encode()}
        self._pin(config.get(PINNED_KEY, ""))
        return list(classes)

    def kept_head(self) -> dict[str, Any] | None:
        """The `own` of the model's config, if a new run can go on from its head."""

        def find() -> dict[str, Any] | None:
            stored = self._stored
            is_kept = stored and stored.config and not why_new(stored, self._config)
            return stored.headed().own if stored and is_kept else None

        return self._job.workers.decide(find)

    def place(self, own: dict[str, Any], batch_size: int, probes: bool = False) -> Model:
        """The network on the job's devices, with its first weights but for a probe's."""
        model_config, rate = replace(self._config, own=own), self._values["dropout"]
        net = model_config.network(
            self._job.kernels, dropout(model_config.config, model_config.head, rate)
        )
        is_random = self.resumed["model"]["new_head"] if self.resumed else True

        def first_weights() -> Tensors:
            nonlocal is_random
            stored, self._stored = self._stored, None
            # All above the encoder is drawn, so that a seed's head does not depend on what is kept.
            shapes = weight_shapes(net)
            new = {k: v for k, v in shapes.items() if not (stored and k.startswith("encoder."))}
            weights = draw_weights(new, self._values["seed"])
            if stored:
                weights, is_random = inherit(stored, model_config, weights, probes)
            return weights

        self.place_weights(net, first_weights)
        model_config = replace(model_config, new_head=self._job.workers.decide(lambda: is_random))
        return Model(net, self.tokenizer, model_config, self._job, batch_size)

    def gluonnlp_tokens(self) -> list[str]:
        """For the run's .params files. A resume keeps the order of those that it has written."""
        path = self._folder.path / VOCABULARY_FILE
        earlier = self._job.workers.decide(
            lambda: self.resumed and path.exists() and read_vocabulary(path).tokens
        )
        return earlier or tokens_by_id(self.tokenizer.vocabulary(), self.shape.words)

    def _earlier_record(self, head: Head) -> dict[str, Any]:
        """The record of the resumed run's model, or of the starting one if it has this head."""
        if self.resumed:
            return self.resumed["model"]
        model_config = self._stored.config if self._stored else None
        return model_config.record() if model_config and model_config.head is head else {}

    def _pin(self, source: str) -> None:
        """`source` is the NAME@COMMIT on the hub that the weights first came from, if any."""
        repository, _, commit = source.partition("@")
        self.pinned: dict[str, str] = {}
        self.origin = f"{self.name}, from {source}" if source else self.name
        if source and self.name.partition("@")[0] == repository:
            self.origin = source
            self.pinned["bert_model"] = f"{self._told.bert_model.partition('@')[0]}@{commit}"
            if self.name in (repository, source) and (run := self.resumed):
                self.settings["bert_model"] = run["settings"]["bert_model"]

    def _choose(
        self, head: Head, classes: list[str], fixed: bool, glue: bool
    ) -> tuple[Definition, list[str]]:
        """A resume takes all from the run folder, and so needs no network and no other file."""
        if run := self.resumed:
            known = run["model"]["classes"] if run["model"]["head"] == head.name else None
            classes = with_known(classes, known) if known and not fixed else classes
            if (self._folder.path / TOKENIZER_FILE).exists():
                return definition_of_run(self._folder.path, run), classes
        if self._scratch:
            return self._scratch(), classes
        numbers = [str(number) for number in range(len(classes))]
        stored = self._open(head, classes if glue else numbers * (set(numbers) == set(classes)))
        self._stored = None if run else stored
        is_regressor = self._whole and stored.config and stored.config.head is REGRESSION
        if is_regressor and head is SINGLE_LABEL and not (fixed or self._values["label_type"]):
            raise UserError(
                f"{self.name} gives a score, and the labels look like classes. To keep its head, "
                "give --label_type score; for a new one, --label_type class."
            )
        if self._told.labels and not (self._whole and stored.config and stored.config.head == head):
            if fixed or not classes:
                raise UserError(
                    "--labels has no effect here: the run's labels are not for choosing."
                )
            return stored.definition, with_known(classes, self._told.labels)
        if classes and not (fixed or run):
            classes = inherited_classes(stored, head, classes)
        return stored.definition, classes

    def _open(self, head: Head, evident: list[str]) -> Stored:
        if self._whole:
            return open_params(self._whole, self._told, head, evident)
        if self._encoder:
            return open_encoder(self._encoder, self._told)
        if self._told.bert_dataset == NOT_ON_THE_HUB:
            raise UserError(
                f"The hub has no weights for --bert_dataset {NOT_ON_THE_HUB}. Give GluonNLP's file "
                "as --pretrained_bert_parameters, with --bert_vocab."
            )
        return open_stored(self.name, head)


def draw_weights(shapes: dict[str, tuple[int, ...]], seed: int) -> Tensors:
    """As BERT starts: matrices from N(0, 0.02 squared), LayerNorm's scales at 1, the rest at 0."""
    random = np.random.default_rng(seed)
    return {
        name: random.normal(name.endswith("norm.weight"), 0.02 * (len(shape) - 1), shape).astype(
            np.float32
        )
        for name, shape in shapes.items()
    }
