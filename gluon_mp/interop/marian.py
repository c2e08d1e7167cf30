"""A Marian model in Transformers' layout, as OPUS-MT's are: its settings and its tokenizer."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, write_safetensors
from gluon_mp.interop.hub import WEIGHTS_FILE, Pretrained
from gluon_mp.interop.transformer_names import from_marian, to_marian
from gluon_mp.models.transformer import Architecture

SPM_FILES = ("source.spm", "target.spm")
POSITIONS = 1024  # Of an exported model.
_VOCABULARY_FILES = ("vocab.json", "target_vocab.json")
_ACTIVATIONS = {"swish": "swish", "silu": "swish", "relu": "relu", "gelu": "gelu"}
_MOST_LAYERS = 200
ModelProto: Any = vars(sentencepiece_model_pb2)["ModelProto"]  # It is made on import.
Piece = ModelProto.SentencePiece


def is_marian(name: str) -> bool:
    config = (files := Pretrained(name)).json("config.json")
    files.refuse_unreached("config.json")
    return config.get("model_type") == "marian"


class Marian:
    def __init__(self, name: str) -> None:
        self._files = Pretrained(name)
        self._config = self._files.json("config.json")
        self._tokenizer = self._files.json("tokenizer_config.json")
        self.architecture = self._architecture()
        languages = [self._tokenizer.get(f"{side}_lang") for side in ("source", "target")]
        self.languages: list[str] | None = list(map(str, languages)) if all(languages) else None
        beams = (self._config | self._files.json("generation_config.json")).get("num_beams")
        self.beams = beams if isinstance(beams, int) and 1 < beams <= 20 else 4

    def weights(self) -> Tensors:
        shape, tied = self.architecture, self._config.get("tie_word_embeddings", True)
        ours = from_marian(self._files.weights(), shape, self._files.name, tied)
        if not self._config.get("scale_embedding"):
            # We do scale them. So the table shrinks, and what the output layer reads grows.
            last = f"decoder.{shape.depths[1] - 1}.feed_forward_norm."
            for name in ours:
                if power := name.startswith(last) - name.endswith("_embedding.weight"):
                    ours[name] = ours[name] * math.sqrt(shape.units) ** power
        return ours

    def subwords(self, side: int) -> bytes:
        """That side's SentencePiece model, with the ids that vocab.json gives its pieces."""
        path, model = self._files.need(SPM_FILES[side]), ModelProto()
        try:
            model.ParseFromString(path.read_bytes())
        except DecodeError as error:
            raise UserError(f"{path} is not a SentencePiece model.") from error
        own, tokens = {piece.piece: piece for piece in model.pieces}, self._tokens(side)
        merges = {text for text in own if len(text) > 1 and own[text].type == Piece.NORMAL}
        if model.trainer_spec.model_type == model.trainer_spec.BPE and merges - set(tokens):
            raise UserError(f"{path} merges pieces that the model's vocabulary lacks.")
        spec, lowest = model.trainer_spec, min((each.score for each in own.values()), default=0)
        spec.unk_piece = "<unk>"
        spec.bos_piece, spec.eos_piece, spec.pad_piece = (
            tokens[self._number(f"{role}_token_id", 0, len(tokens) - 1)]
            for role in ("decoder_start", "eos", "pad")
        )
        if spec.pad_piece == spec.eos_piece:  # It must be written, then.
            spec.ClearField("pad_piece")

        def piece(text: str) -> Any:
            if text == spec.unk_piece:
                return Piece(piece=text, type=Piece.UNKNOWN)
            if text in (spec.bos_piece, spec.eos_piece, spec.pad_piece):
                return Piece(piece=text, type=Piece.CONTROL)
            # One of the other language may be written, but no text is cut into it.
            kind = Piece.NORMAL if len(text) == 1 else Piece.UNUSED
            return own.get(text) or Piece(piece=text, score=lowest, type=kind)

        joined = ModelProto(trainer_spec=spec, normalizer_spec=model.normalizer_spec)
        joined.pieces.extend(map(piece, tokens))
        return joined.SerializeToString()

    def _tokens(self, side: int) -> list[str]:
        file = _VOCABULARY_FILES[side if self._tokenizer.get("separate_vocabs") else 0]
        path, ids = self._files.need(file), self._files.json(file)
        size = (self.architecture.source_words, self.architecture.target_words)[side]
        tokens = {index: token for token, index in ids.items() if isinstance(index, int)}
        if len(tokens) != size or tokens.keys() != set(range(size)):
            raise UserError(f"{path} must have a token for each of the model's {size:,} ids.")
        # SentencePiece allows no piece that is empty or holds a NUL.
        return [
            tokens[at] if tokens[at] and "\0" not in tokens[at] else f"<unused{at}>"
            for at in range(size)
        ]

    def _architecture(self) -> Architecture:
        config, name, number = self._config, self._files.name, self._number
        for key in ("ffn_dim", "attention_heads"):
            if number(f"encoder_{key}") != number(f"decoder_{key}"):
                raise UserError(f"{name}: encoder_{key} and decoder_{key} must be equal.")
        if (activation := str(config.get("activation_function", "gelu"))) not in _ACTIVATIONS:
            raise UserError(f"{name}: activation_function must be {', '.join(_ACTIVATIONS)}.")
        if number("d_model") % number("encoder_attention_heads"):
            raise UserError(f"{name}: encoder_attention_heads must divide d_model.")
        shared = bool(config.get("share_encoder_decoder_embeddings", True))
        own_size = not shared and config.get("decoder_vocab_size")
        return Architecture(
            source_words=number("vocab_size"),
            target_words=number("decoder_vocab_size" if own_size else "vocab_size"),
            units=number("d_model"),
            hidden_units=number("encoder_ffn_dim"),
            layers=number("encoder_layers", most=_MOST_LAYERS),
            heads=number("encoder_attention_heads"),
            pre_norm=False,
            shared=shared,
            activation=_ACTIVATIONS[activation],
            decoder_layers=number("decoder_layers", most=_MOST_LAYERS),
        )

    def _number(self, key: str, least: int = 1, most: int = 10**7) -> int:
        if not isinstance(value := self._config.get(key), int) or not least <= value <= most:
            raise UserError(
                f"{self._files.name}: config.json needs {key}, from {least} to {most:,}."
            )
        return value


def write_marian(
    folder: Path,
    shape: Architecture,
    weights: Tensors,
    tokens: Sequence[list[str]],
    special: dict[str, int],  # The target's ids of bos, eos and unk, and of pad if it has one.
    never: Sequence[int],  # Ids that no translation may have.
    languages: Sequence[str] | None,
    beams: int,
) -> None:
    """All but the SentencePiece models."""
    pad, separate = special.get("pad", special["bos"]), tokens[0] != tokens[1]
    ids = {"decoder_start_token_id": special["bos"], "eos_token_id": special["eos"]}
    ids |= {"pad_token_id": pad, "forced_eos_token_id": special["eos"]}
    config = ids | {
        "architectures": ["MarianMTModel"],
        "model_type": "marian",
        "vocab_size": shape.source_words,
        "decoder_vocab_size": shape.target_words,
        "share_encoder_decoder_embeddings": shape.shared,
        "d_model": shape.units,
        "activation_function": shape.activation,
        "scale_embedding": True,
        "max_position_embeddings": POSITIONS,
    }
    for stack, depth in zip(("encoder", "decoder"), shape.depths):
        config |= {f"{stack}_layers": depth, f"{stack}_ffn_dim": shape.hidden_units}
        config[f"{stack}_attention_heads"] = shape.heads
    named = {"pad": pad, "eos": special["eos"], "unk": special["unk"]}
    tokenizer = {f"{role}_token": tokens[1][index] for role, index in named.items()} | {
        "tokenizer_class": "MarianTokenizer",
        "separate_vocabs": separate,
        "model_max_length": POSITIONS,
        **dict(zip(("source_lang", "target_lang"), languages or ())),
    }
    banned = [[index] for index in sorted({pad, *never})]
    files = {
        "config.json": config,
        "generation_config.json": ids
        | {"bad_words_ids": banned, "num_beams": beams, "max_length": POSITIONS // 2},
        "tokenizer_config.json": tokenizer,
    }
    for file, side in zip(_VOCABULARY_FILES[: 1 + separate], tokens):
        files[file] = {token: index for index, token in enumerate(side)}
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content, indent=2) + "\n")
    write_safetensors(folder / WEIGHTS_FILE, to_marian(weights, shape), {"format": "pt"})
