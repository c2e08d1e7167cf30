"""Opening an encoder: a run folder, a folder in Transformers' layout, or a model on the hub."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, checksum
from gluon_mp.cluster.job import Job
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.bert_config import Config, architecture, find_head, with_sizes
from gluon_mp.interop.bert_names import from_transformers, to_transformers
from gluon_mp.interop.bert_params import GLUONNLP_FILE, Saved, import_params, read_saved
from gluon_mp.interop.embedding_head import EMBEDDING
from gluon_mp.interop.gluonnlp_vocabulary import find_vocabulary
from gluon_mp.interop.heads import MASKED_LM, REGRESSION, Head, RowHead
from gluon_mp.interop.hub import WEIGHTS_FILE, Pretrained, hub_name
from gluon_mp.interop.mean_layer import with_mean_layer, without_mean_layer
from gluon_mp.interop.sentence_modules import (
    MODULES_FILE,
    SavedModules,
    lower_cased,
    read_modules,
    stated_activation,
)
from gluon_mp.interop.tokenizer_files import TOKENIZER_FILE, open_tokenizer, read_tokenizer
from gluon_mp.models.weights import place_for_inference
from gluon_mp.training.saved_model import RUN_FILE, read_best, read_run

# In an exported config.json, our `own` by its head. Transformers may give it another head.
OWN_KEY = "gluon_mp"
# Under it too, the checksum of a head that was never trained. Others may train it and keep the key.
RANDOM_HEAD = "random_head"
PINNED_KEY = "hub_model"  # In a config, the NAME@COMMIT that the weights first came from.


class Definition(NamedTuple):
    """An encoder without its weights or head."""

    config: Config
    tokenizer: str  # The text of a tokenizer.json.
    tokenizer_config: dict[str, Any]

    def weights_of(self, saved: Saved, tokens: list[str]) -> Tensors:
        """Under our names. `tokens` is the vocabulary of that .params file."""
        ids = tokenizers.Tokenizer.from_str(self.tokenizer).get_vocab()
        return import_params(saved, architecture(self.config), tokens, ids)


class Stored(NamedTuple):
    name: str
    definition: Definition
    config: ModelConfig | None  # None without a head. Its `new_head` means that it is still random.
    weights: Tensors  # Under our names.

    def headed(self) -> ModelConfig:
        if self.config is None:
            raise no_trained_head(self.name)
        return self.config

    def place(self, job: Job, batch_size: int) -> Model:
        model_config = self.headed()
        net = model_config.network(job.kernels)
        place_for_inference(net, self.weights, job.contexts)
        tokenizer = Tokenizer(
            self.definition.tokenizer, model_config.max_len, model_config.tokenizer_config
        )
        return Model(net, tokenizer, model_config, job, batch_size)

    def reading_first_token(self) -> "Stored":
        """The same function, in the form of other libraries' classifiers."""
        if not (self.config and self.config.own.get("reads_mean")):
            return self
        deeper = self._with_layers(self.config.shape.layers + 1, reads_mean=False)
        return deeper._replace(weights=with_mean_layer(self.weights, deeper.headed().shape))

    def reading_mean(self) -> "Stored":
        """Undoes that, so that an export can be trained further, or for another task."""
        shape, may_have_it = self.headed().shape, isinstance(self.headed().head, RowHead)
        if may_have_it and (weights := without_mean_layer(self.weights, shape)):
            return self._with_layers(shape.layers - 1, reads_mean=True)._replace(weights=weights)
        return self

    def _with_layers(self, layers: int, reads_mean: bool) -> "Stored":
        model_config, config = (
            self.headed(),
            with_sizes(self.definition.config, num_hidden_layers=layers),
        )
        model_config = replace(
            model_config, config=config, own=model_config.own | {"reads_mean": reads_mean}
        )
        return self._replace(
            definition=self.definition._replace(config=config), config=model_config
        )


def no_trained_head(name: str) -> UserError:
    return UserError(
        f"{name} has no trained head for labels, tags, answers or vectors. Train one first, by "
        "giving it as --bert_model to finetune_bert, finetune_tagger, finetune_squad or "
        "finetune_embedder."
    )


def is_run(name: str | Path) -> bool:
    return Path(name, RUN_FILE).is_file()


def is_gluonnlp_export(folder: Path) -> bool:
    files = (folder / name for name in (GLUONNLP_FILE, TOKENIZER_FILE, "config.json"))
    if not all(map(Path.is_file, files)) or (folder / WEIGHTS_FILE).exists():
        return False
    return OWN_KEY in Pretrained(str(folder)).json("config.json")


def head_checksum(weights: Tensors) -> str:
    return checksum({k: v for k, v in weights.items() if k.startswith(("head.", "output."))})


def read_definition(name: str) -> Definition:
    if name.endswith(".params") and not Path(name).is_dir():
        if not Path(name).exists():
            raise UserError(f"There is no file {name}.")
        raise UserError(
            f"{name} has weights alone. To train on it, give it as --model_parameters. To use it, "
            f"make a model of it first: gluon-mp export_bert --model {name} --output FOLDER."
        )
    if is_run(name):
        return definition_of_run(Path(name), read_run(Path(name)))
    pretrained = Pretrained(hub_name(name, None))
    config = pretrained.config()
    config.pop(OWN_KEY, None)
    if pretrained.pinned:
        config[PINNED_KEY] = pretrained.pinned
    return Definition(config, *read_tokenizer(pretrained, config))


def definition_of_run(folder: Path, run: dict[str, Any]) -> Definition:
    if "config" not in run["model"]:
        raise UserError(f"{folder} is a run of {run['command']}; this needs a BERT-like model.")
    path, model = folder / TOKENIZER_FILE, run["model"]
    open_tokenizer(path)  # To name a damaged one.
    return Definition(model["config"], path.read_bytes().decode(), model["tokenizer_config"])


def open_stored(name: str, wanted: Head | None = None) -> Stored:
    """For another `wanted` head, an embedding model is only its encoder, whatever its modules."""
    definition = read_definition(name)
    if is_run(name):
        run = read_run(Path(name))
        model_config, (weights, best) = ModelConfig.read(run["model"]), read_best(Path(name), run)
        model_config = replace(
            model_config, new_head=model_config.new_head and best.get("update") == 0
        )
        return Stored(name, definition, model_config, weights)
    pretrained, shape = Pretrained(hub_name(name, None)), architecture(definition.config)
    pretrained.commit = definition.config.get(PINNED_KEY, "").partition("@")[2] or None
    if is_gluonnlp_export(Path(name)):  # Under Transformers' names, all folders open in one way.
        saved = read_saved(Path(name, GLUONNLP_FILE))
        ours = definition.weights_of(saved, find_vocabulary(saved.path, None, None).tokens)
        theirs = to_transformers(ours, shape, saved.head or MASKED_LM)
    else:
        theirs = pretrained.weights()
    head, classes = find_head(definition.config, {key: v.shape for key, v in theirs.items()})
    exported = pretrained.config().get(OWN_KEY, {})
    may_embed = head is None or head is MASKED_LM and pretrained.find(MODULES_FILE)
    if (
        wanted in (None, EMBEDDING)
        and may_embed
        and (found := read_modules(pretrained, shape.units))
    ):
        weights = from_transformers(theirs, shape, name)
        return _embedder(name, definition, weights, found, exported.get(EMBEDDING.name, {}))
    if head is None:
        return Stored(name, definition, None, from_transformers(theirs, shape, name))
    config, _, settings = definition
    model_config = ModelConfig(
        config, settings, head, classes, _max_len(definition), exported.get(head.name, {})
    )
    weights = from_transformers(theirs, shape, name, head, model_config.outputs)
    model_config = replace(
        model_config, new_head=exported.get(RANDOM_HEAD) == head_checksum(weights)
    )
    model_config = replace(model_config, own=model_config.own | head.own_of(weights))
    if head is REGRESSION:
        model_config = replace(
            model_config,
            own=model_config.own | {"activation": stated_activation(pretrained, config)},
        )
    return Stored(name, definition, model_config, weights).reading_mean()


def _embedder(
    name: str, definition: Definition, encoder: Tensors, saved: SavedModules, own: dict[str, Any]
) -> Stored:
    if saved.modules.do_lower_case:
        definition = definition._replace(tokenizer=lower_cased(definition.tokenizer))
    config, _, settings = definition
    max_len = _max_len(definition, saved.max_len)
    model_config = ModelConfig(
        config, settings, EMBEDDING, None, max_len, own | saved.modules.record()
    )
    return Stored(name, definition, model_config, encoder | saved.weights)


def _max_len(definition: Definition, stated: int | None = None) -> int:
    room = architecture(definition.config).room
    return int(min(stated or definition.tokenizer_config.get("model_max_length") or room, room))
