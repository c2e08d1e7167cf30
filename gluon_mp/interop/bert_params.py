"""The `.params` files of GluonNLP's BERTClassifier and RoBERTaClassifier.

GluonNLP's vocabularies order the tokens in another way than the hub's, so the rows of the
embedding are matched by token.
"""

import json
from pathlib import Path

import gluonnlp
import numpy as np

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.data.downloads import downloading, mxnet_home
from gluon_mp.interop.bert_names import classifier_names, encoder_names
from gluon_mp.models.bert import Architecture
from gluon_mp.models.weights import check_shapes, read_params

VOCABULARY_FILE = "gluonnlp.vocab"


def find_tokens(params: Path, given: Path | None, dataset: str | None) -> list[str]:
    """The tokens of a .params file's embedding, in order."""
    path = given or params.with_name(VOCABULARY_FILE)
    if given or path.exists():
        try:
            return list(json.loads(path.read_bytes())["idx_to_token"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is not the JSON of a GluonNLP vocabulary.") from error
    cure = f"Give the vocabulary of {params} with --bert_vocab."
    if dataset is None:
        raise UserError(cure)
    folder = mxnet_home() / "models"
    with downloading(f"GluonNLP's vocabulary {dataset}", folder, cure):
        return list(mxnet_private.download_vocabulary(dataset, folder).idx_to_token)


def vocabulary_json(tokens: list[str], family: str) -> bytes:
    """What `gluonnlp.vocab.BERTVocab.from_json` reads, or for RoBERTa `Vocab.from_json`."""
    order = {token: index for index, token in enumerate(tokens)}
    roles = ("unknown_token", "padding_token", "cls_token", "sep_token", "mask_token")
    special = dict(zip(roles, ("[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]")))
    if family == "roberta":
        roles = ("unknown_token", "padding_token", "bos_token", "eos_token", "mask_token")
        special = dict(zip(roles, ("<unk>", "<pad>", "<s>", "</s>", "<mask>")))
    special = {role: token for role, token in special.items() if token in order}
    kind = gluonnlp.Vocab if family == "roberta" else gluonnlp.vocab.BERTVocab
    settings = dict.fromkeys(roles) | special
    return kind(dict.fromkeys(tokens, 1), token_to_idx=order, **settings).to_json().encode()


def import_params(
    path: Path, shape: Architecture, tokens: list[str], ids: dict[str, int], outputs: int | None
) -> Tensors:
    """`tokens` is the file's vocabulary, and `ids` the tokenizer's. No outputs, no head."""
    theirs = {name.removeprefix(f"{shape.family}."): v for name, v in read_params(path).items()}
    if shape.family == "bert":  # Without dropout before it, the last layer is number 0.
        theirs = {name.replace("classifier.0", "classifier.1"): v for name, v in theirs.items()}
    with_head, (pooler, last) = outputs is not None, classifier_names(shape, outputs or 0)
    names = encoder_names(shape) + (pooler if with_head or "pooler.weight" in theirs else [])
    names += last if with_head else []
    wanted = {name.gluonnlp.removeprefix("bert."): name for name in names}
    shapes = {their_name: name.shape for their_name, name in wanted.items()}
    shapes["word_embed.0.weight"] = (len(tokens), shape.units)
    shapes["encoder.position_weight"] = (shape.positions - shape.first_position, shape.units)
    if shape.family == "roberta":
        theirs["token_type_embed.0.weight"] = np.zeros((shape.token_types, shape.units), np.float32)
    check_shapes(theirs, shapes, path)

    rows = {token: row for row, token in enumerate(tokens)}
    if missing := sorted(ids.keys() - rows.keys()):
        raise UserError(
            f"The vocabulary of {path} lacks {len(missing)} of --bert_model's tokens, such as "
            f"{missing[0]!r}. They are not of one model."
        )
    ours = {name.ours: theirs[their_name] for their_name, name in wanted.items()}
    words = np.zeros((shape.words, shape.units), np.float32)
    words[list(ids.values())] = ours["encoder.words.weight"][[rows[token] for token in ids]]
    ours["encoder.words.weight"] = words
    ours["encoder.positions.weight"] = np.pad(
        ours["encoder.positions.weight"], ((shape.first_position, 0), (0, 0))
    )
    return ours


def export_params(
    ours: Tensors, shape: Architecture, tokens: list[str], ids: dict[str, int]
) -> Tensors:
    parts, (pooler, last) = dict(ours), classifier_names(shape, len(ours["head.bias"]))
    parts["encoder.words.weight"] = parts["encoder.words.weight"][
        [ids.get(token, 0) for token in tokens]
    ]
    if shape.family == "roberta":  # GluonNLP's has no token types, and no unused positions.
        positions = parts["encoder.positions.weight"][shape.first_position :]
        parts["encoder.positions.weight"] = positions + parts.pop("encoder.token_types.weight")[0]
    encoder = [name for name in encoder_names(shape) if name.ours in parts]
    theirs = {f"{shape.family}.{name.gluonnlp}": parts[name.ours] for name in encoder}
    return theirs | {name.gluonnlp: parts[name.ours] for name in pooler + last}
