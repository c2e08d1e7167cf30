"""The `.params` files of GluonNLP's BERT and RoBERTa, alone or under the heads of its scripts."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop.bert_config import Config
from gluon_mp.interop.bert_names import encoder_names, head_names, optional_names
from gluon_mp.models.bert import Architecture
from gluon_mp.models.bert_heads import Head
from gluon_mp.models.weights import check_shapes, read_params

GLUONNLP_FILE = "model.params"
_WORDS, _TIED = "word_embed.0.weight", "decoder.3.weight"
_POSITIONS, _TYPES = "encoder.position_weight", "token_type_embed.0.weight"
# A weight that only this head has, and whose length is its number of outputs.
_MARKS: dict[Head, str] = {
    "classes": "classifier.1.bias",
    "tags": "tag_classifier.bias",
    "answers": "span_classifier.bias",
    "words": "decoder.3.bias",
}
# The attention heads of GluonNLP's named models, by their layers, units and hidden units.
_NAMED_SIZES = {(12, 768, 3072): 12, (24, 1024, 4096): 16}
_DISTILBERT_SIZE = {(6, 768, 3072): 12}


class Saved(NamedTuple):
    path: Path
    prefix: str  # Of the encoder's names.
    weights: Tensors  # Under GluonNLP's names, as if the head were a part of the encoder.
    head: Head | None
    strangers: list[str]  # The weights of a head that is not of GluonNLP's scripts.

    @property
    def outputs(self) -> int:
        return len(self.weights[_MARKS.get(self.head, _MARKS["classes"])]) if self.head else 0

    @property
    def has_types(self) -> bool:
        return _TYPES in self.weights

    def sizes(self) -> Config:
        """What the shapes say of a config. The attention heads are None but for a named model."""
        cells = (re.match(r"encoder\.transformer_cells\.(\d+)\.", name) for name in self.weights)
        layers = 1 + max((int(cell[1]) for cell in cells if cell), default=0)
        words, units = self._shape(_WORDS)
        hidden_units = self._shape("encoder.transformer_cells.0.ffn.ffn_1.weight")[0]
        named = _NAMED_SIZES | ({} if self.has_types else _DISTILBERT_SIZE)
        positions = self._shape(_POSITIONS)[0]
        if (layers, units, positions) == (12, 768, 513):
            raise UserError(f"{self.path} is of ERNIE, whose ReLU gluon_mp does not compute.")
        return {
            "vocab_size": words,
            "max_position_embeddings": positions,
            "type_vocab_size": self._shape(_TYPES)[0] if self.has_types else 2,
            "hidden_size": units,
            "intermediate_size": hidden_units,
            "num_hidden_layers": layers,
            "num_attention_heads": named.get((layers, units, hidden_units)),
        }

    def _shape(self, name: str) -> tuple[int, ...]:
        if np.ndim(self.weights.get(name)) != 2:  # type: ignore[arg-type]
            raise UserError(f"{self.path} lacks the matrix {name}, so it is not a whole BERT.")
        return self.weights[name].shape


def read_saved(path: Path) -> Saved:
    found = read_params(path)
    prefixes = [name.removesuffix(_POSITIONS) for name in found if name.endswith(_POSITIONS)]
    if len(prefixes) != 1:
        raise UserError(
            f"{path} does not hold one BERT of GluonNLP under the names that save_parameters "
            "gives. If it is from export(), load it in GluonNLP and call save_parameters."
        )
    weights = {name.removeprefix(prefixes[0]): values for name, values in found.items()}
    if _WORDS not in weights and _TIED in weights:  # Saved with deduplicate=True.
        weights[_WORDS] = weights[_TIED]
    outside = {name for name in found if not name.startswith(prefixes[0])}
    # Dropout layers take numbers too. RoBERTa's pooler is the first layer of its classifier.
    numbered = (re.fullmatch(r"((?:classifier|regression)\.\d)\.bias", name) for name in outside)
    layers = sorted(match[1] for match in numbered if match)
    known = {"tag_classifier": "tag_classifier", "span_classifier": "span_classifier"}
    if "pooler.bias" in weights and len(layers) == 1:
        known[layers[0]] = "classifier.1"
    elif _TYPES not in weights and len(layers) == 2:
        known |= {layers[0]: "pooler", layers[1]: "classifier.1"}
    parts = {name: name.rpartition(".") for name in outside}
    weights = {name: values for name, values in weights.items() if name not in outside}
    weights |= {f"{known[a]}.{b}": found[name] for name, (a, _, b) in parts.items() if a in known}
    strangers = sorted(name for name, (layer, _, _) in parts.items() if layer not in known)
    head = next((head for head, mark in _MARKS.items() if mark in weights), None)
    if head == "classes" and len(weights[_MARKS[head]]) == 1:
        head = "score"
    return Saved(path, prefixes[0], weights, None if strangers else head, strangers)


def import_params(
    saved: Saved, shape: Architecture, tokens: list[str], ids: dict[str, int]
) -> Tensors:
    """Under our names. `tokens` is the file's vocabulary, and `ids` the tokenizer's."""
    theirs = {_TYPES: np.zeros((shape.token_types, shape.units), np.float32)} | saved.weights
    if len(theirs[_WORDS]) != len(tokens):
        raise UserError(
            f"{saved.path} has embeddings for {len(theirs[_WORDS]):,} tokens, and its vocabulary "
            f"{len(tokens):,}. Give the one that it was trained with as --bert_vocab."
        )
    if moved := {at: token for token, at in ids.items() if tokens[at : at + 1] != [token]}:
        rows = {token: row for row, token in enumerate(tokens)}
        order = [rows[moved[at]] if at in moved else at % len(tokens) for at in range(shape.words)]
        theirs[_WORDS] = theirs[_WORDS][order]
    theirs[_POSITIONS] = np.pad(theirs[_POSITIONS], ((shape.first_position, 0), (0, 0)))
    names = encoder_names(shape) + head_names(shape, saved.head, saved.outputs)
    names += [name for name in optional_names(shape) if name.gluonnlp in theirs]
    check_shapes(theirs, {name.gluonnlp: name.shape for name in names}, saved.path)
    return {name.ours: theirs[name.gluonnlp] for name in names}


def export_params(
    ours: Tensors,
    shape: Architecture,
    tokens: list[str],
    ids: dict[str, int],
    head: Head = "classes",
) -> Tensors:
    """Under the names of BERTClassifier, RoBERTaClassifier, BERTTagger, BertForQA or BERTModel."""
    names = encoder_names(shape) + head_names(shape, head, 0)
    names += optional_names(shape) if head == "words" else []
    theirs = {name.gluonnlp: ours[name.ours] for name in names if name.ours in ours}
    order = [ids.get(token, at % shape.words) for at, token in enumerate(tokens)]
    theirs[_WORDS] = theirs[_WORDS][order]
    if shape.family == "roberta":  # GluonNLP's has no token types, and no unused positions.
        theirs[_POSITIONS] = theirs[_POSITIONS][shape.first_position :] + theirs.pop(_TYPES)[0]
    if head == "words":
        return theirs | {_TIED: theirs[_WORDS]}
    prefix = {"tags": "bert_model", "answers": "bert"}.get(head, shape.family)
    if prefix in ("roberta", "distilbert"):
        theirs = {name.replace("pooler", "classifier.0"): v for name, v in theirs.items()}
    return {name if "classifier" in name else f"{prefix}.{name}": v for name, v in theirs.items()}
