"""Opening an encoder: a run folder, a folder in Transformers' layout, or a model on the hub."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from gluon_mp.base.errors import UserError
from gluon_mp.base.formats import Tensors
from gluon_mp.cluster.job import Job
from gluon_mp.encoders.card import Card
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.interop.bert_config import Config, architecture, find_head
from gluon_mp.interop.bert_names import from_transformers
from gluon_mp.interop.hub import Pretrained, hub_name
from gluon_mp.interop.tokenizer_files import TOKENIZER_FILE, read_tokenizer
from gluon_mp.models.weights import place_weights
from gluon_mp.training.saved_model import RUN_FILE, read_best, read_run

# In an exported config.json, the card's `own` by its head. Transformers may give it another head.
OWN_KEY = "gluon_mp"
PINNED_KEY = "hub_model"  # In a config, the NAME@COMMIT that the weights first came from.


class Definition(NamedTuple):
    """An encoder without its weights or head."""

    config: Config
    tokenizer: str  # The text of a tokenizer.json.
    tokenizer_config: dict[str, Any]


class Stored(NamedTuple):
    name: str
    definition: Definition
    card: Card | None  # None without a head. Here `new_head` means that it is still random.
    weights: Tensors  # Under our names.

    def headed(self) -> Card:
        if self.card is None:
            raise no_trained_head(self.name)
        return self.card

    def place(self, job: Job, batch_size: int) -> Model:
        card = self.headed()
        net = card.network(job.kernels)
        net.collect_params().setattr("grad_req", "null")  # Gradients would double the memory.
        place_weights(net, self.weights, job.contexts)
        tokenizer = Tokenizer(self.definition.tokenizer, card.max_len, card.tokenizer_config)
        return Model(net, tokenizer, card, job, batch_size)


def no_trained_head(name: str) -> UserError:
    return UserError(
        f"{name} has no trained head for labels, tags or answers. Train one first, by giving it "
        "as --bert_model to finetune_bert, finetune_tagger or finetune_squad."
    )


def is_run(name: str | Path) -> bool:
    return Path(name, RUN_FILE).is_file()


def read_definition(name: str) -> Definition:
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
    path = folder / TOKENIZER_FILE
    data = path.read_bytes()
    try:
        tokenizers.Tokenizer.from_buffer(data)
    except Exception as error:  # The library raises nothing more specific.
        raise UserError(f"{path} is damaged: {error}. Restore it from a copy.") from error
    return Definition(run["model"]["config"], data.decode(), run["model"]["tokenizer_config"])


def open_stored(name: str, definition: Definition | None = None) -> Stored:
    definition = definition or read_definition(name)
    if is_run(name):
        run = read_run(Path(name))
        card, (weights, best) = Card.read(run["model"]), read_best(Path(name), run)
        card = replace(card, new_head=card.new_head and best.get("update") == 0)
        return Stored(name, definition, card, weights)
    pretrained, shape = Pretrained(hub_name(name, None)), architecture(definition.config)
    pretrained.commit = definition.config.get(PINNED_KEY, "").partition("@")[2] or None
    theirs = pretrained.weights()
    head, classes = find_head(definition.config, {key: v.shape for key, v in theirs.items()})
    if head is None:
        return Stored(name, definition, None, from_transformers(theirs, shape, name))
    config, _, settings = definition
    max_len = int(min(settings.get("model_max_length") or shape.room, shape.room))
    own = pretrained.config().get(OWN_KEY, {}).get(head, {})
    card = Card(config, settings, head, classes, max_len, own)
    weights = from_transformers(theirs, shape, name, head, card.outputs)
    if head == "words":
        pairs = {"next_sentence.weight", "pooler.weight"} <= weights.keys()
        card = replace(card, own=card.own | {"pairs": pairs})
    return Stored(name, definition, card, weights)
