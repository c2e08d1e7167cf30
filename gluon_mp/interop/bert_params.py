"""The `.params` files of GluonNLP's BERT and RoBERTa, alone or under the heads of its scripts."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop.bert_config import Config
from gluon_mp.interop.bert_names import encoder_names
from gluon_mp.interop.heads import (
    GLUONNLP_TIED,
    GLUONNLP_WORDS,
    MASKED_LM,
    REGRESSION,
    SINGLE_LABEL,
    SPANS,
    TAGS,
    Head,
    next_sentence_names,
)
from gluon_mp.models.bert import Architecture
from gluon_mp.models.weights import check_shapes, read_params

GLUONNLP_FILE = "model.params"
_POSITIONS, _TYPES = "encoder.position_weight", "token_type_embed.0.weight"
_KNOWN = (SINGLE_LABEL, TAGS, SPANS, MASKED_LM)  # Each is told by the name of its last layer.
# The attention heads of GluonNLP's named models, by their layers, units and hidden units.
_NAMED_SIZES = {(12, 768, 3072): 12, (24, 1024, 4096): 16}
_DISTILBERT_SIZE = {(6, 768, 3072): 12}


class Saved(NamedTuple):
    path: Path
    prefix: str  # Of the encoder's names.
    weights: Tensors  # Under GluonNLP's names, as if the head were a part of the encoder.
    head: Head | None
    outputs: int
    strangers: list[str]  # The weights of a head that is not of GluonNLP's scripts.

    @property
    def has_types(self) -> bool:
        return _TYPES in self.weights

    def sizes(self) -> Config:
        """What the shapes say of a config. The attention heads are None but for a named model."""
        cells = (re.match(r"encoder\.transformer_cells\.(\d+)\.", name) for name in self.weights)
        layers = 1 + max((int(cell[1]) for cell in cells if cell), default=0)
        words, units = self._shape(GLUONNLP_WORDS)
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
    if GLUONNLP_WORDS not in weights and GLUONNLP_TIED in weights:  # Saved with deduplicate=True.
        weights[GLUONNLP_WORDS] = weights[GLUONNLP_TIED]
    outside = {name for name in found if not name.startswith(prefixes[0])}
    # Dropout layers take numbers too. RoBERTa's pooler is the first layer of its classifier.
    numbered = (re.fullmatch(r"((?:classifier|regression)\.\d)\.bias", name) for name in outside)
    layers = sorted(match[1] for match in numbered if match)
    known = {head.gluonnlp_layer: head.gluonnlp_layer for head in (TAGS, SPANS)}
    if "pooler.bias" in weights and len(layers) == 1:
        known[layers[0]] = SINGLE_LABEL.gluonnlp_layer
    elif _TYPES not in weights and len(layers) == 2:
        known |= {layers[0]: "pooler", layers[1]: SINGLE_LABEL.gluonnlp_layer}
    parts = {name: name.rpartition(".") for name in outside}
    weights = {name: values for name, values in weights.items() if name not in outside}
    weights |= {f"{known[a]}.{b}": found[name] for name, (a, _, b) in parts.items() if a in known}
    strangers = sorted(name for name, (layer, _, _) in parts.items() if layer not in known)
    for head in _KNOWN:
        if (bias := weights.get(f"{head.gluonnlp_layer}.bias")) is not None and not strangers:
            is_score = head is SINGLE_LABEL and len(bias) == 1
            return Saved(
                path, prefixes[0], weights, REGRESSION if is_score else head, len(bias), []
            )
    return Saved(path, prefixes[0], weights, None, 0, strangers)


def import_params(
    saved: Saved, shape: Architecture, tokens: list[str], ids: dict[str, int]
) -> Tensors:
    """Under our names. `tokens` is the file's vocabulary, and `ids` the tokenizer's."""
    theirs = {_TYPES: np.zeros((shape.token_types, shape.units), np.float32)} | saved.weights
    if len(theirs[GLUONNLP_WORDS]) != len(tokens):
        raise UserError(
            f"{saved.path} has embeddings for {len(theirs[GLUONNLP_WORDS]):,} tokens, and its "
            f"vocabulary {len(tokens):,}. Give the one that it was trained with as --bert_vocab."
        )
    if moved := {at: token for token, at in ids.items() if tokens[at : at + 1] != [token]}:
        rows = {token: row for row, token in enumerate(tokens)}
        order = [rows[moved[at]] if at in moved else at % len(tokens) for at in range(shape.words)]
        theirs[GLUONNLP_WORDS] = theirs[GLUONNLP_WORDS][order]
    theirs[_POSITIONS] = np.pad(theirs[_POSITIONS], ((shape.first_position, 0), (0, 0)))
    names = encoder_names(shape) + (saved.head.names(shape, saved.outputs) if saved.head else [])
    names += [name for name in next_sentence_names(shape) if name.gluonnlp in theirs]
    check_shapes(theirs, {name.gluonnlp: name.shape for name in names}, saved.path)
    return {name.ours: theirs[name.gluonnlp] for name in names}


def export_params(
    ours: Tensors,
    shape: Architecture,
    tokens: list[str],
    ids: dict[str, int],
    head: Head = SINGLE_LABEL,
) -> Tensors:
    """Under the names of BERTClassifier, RoBERTaClassifier, BERTTagger, BertForQA or BERTModel."""
    names = encoder_names(shape) + head.names(shape, 0) + head.optional_names(shape)
    theirs = {name.gluonnlp: ours[name.ours] for name in names if name.ours in ours}
    order = [ids.get(token, at % shape.words) for at, token in enumerate(tokens)]
    theirs[GLUONNLP_WORDS] = theirs[GLUONNLP_WORDS][order]
    if shape.family == "roberta":  # GluonNLP's has no token types, and no unused positions.
        theirs[_POSITIONS] = theirs[_POSITIONS][shape.first_position :] + theirs.pop(_TYPES)[0]
    return head.nested_for_gluonnlp(theirs, shape)
