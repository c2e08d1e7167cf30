"""The `export_translator` command."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gluon_mp.base.console import print_result
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import new_folder
from gluon_mp.config.given import parse
from gluon_mp.interop.ctranslate2_model import write_ctranslate2
from gluon_mp.interop.marian import SPM_FILES, write_marian
from gluon_mp.models.transformer import Architecture
from gluon_mp.tasks.translation.stored import Trained, open_model
from gluon_mp.tasks.translation.vocabulary import Subwords, Vocabulary

_CARD = """---
library_name: {format}
pipeline_tag: translation
---
# Translation{languages}

It needs these packages:

```sh
pip install {needs} 'sentencepiece>=0.2'
```

Run this in the model's folder. Give one sentence at a time.{tags}

```python
{program}
```
"""
_NEEDS = {"ctranslate2": "'ctranslate2>=4.4,<5'", "transformers": "'transformers>=5,<6' torch"}
_TAGS = " Each begins with the tag of a target language, as this one does."
_TRANSFORMERS = """from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".")
model = AutoModelForSeq2SeqLM.from_pretrained(".")


def translate(sentences, beams={beams}):
    inputs = tokenizer(sentences, padding=True, return_tensors="pt")
    written = model.generate(**inputs, num_beams=beams)
    return [{joined} for text in tokenizer.batch_decode(written, skip_special_tokens=True)]


print(translate(["{tag}A sentence."]))"""
_CTRANSLATE2 = """import ctranslate2
{tokens}
model = ctranslate2.Translator(".", compute_type="float32")  # int8 is faster and smaller.


def translate(sentences, beams={beams}):
    found = model.translate_batch([{encoded} for text in sentences], beam_size=beams)
    return [{joined} for text in (write(each.hypotheses[0]) for each in found)]


print(translate(["{tag}A sentence."]))"""
_SPM = 'sentencepiece.SentencePieceProcessor("{}")'


@dataclass(frozen=True)
class Flags:
    """Write a translation model and its tokenizer as a folder that runs without gluon_mp."""

    model: Path
    """A run folder, or a Marian model's folder or Hugging Face id."""
    output: Path
    """A new or empty folder."""
    format: Literal["ctranslate2", "transformers"] = "ctranslate2"
    """ctranslate2 holds any Transformer. transformers holds those that are like Marian's."""
    checkpoint: tuple[str, ...] = ()
    """In place of the best model: an update's number, last, or a file. Several are averaged."""


def main(argv: Sequence[str]) -> None:
    flags = parse("export_translator", argv, Flags)
    with new_folder(flags.output) as folder:
        _export(flags, folder)
    print_result(f"Wrote {flags.output}. Its README.md shows how to run it.")


def _export(flags: Flags, folder: Path) -> None:
    model = open_model(flags.model)
    if model.command != "train_transformer":
        raise UserError(
            f"{flags.model} is GNMT, and both formats hold only Transformers, as neither library "
            "has its LSTMs. Serve it with gluon_mp.load, or train with train_transformer."
        )
    shape, sides = Architecture(**model.architecture), [model.vocabulary(0), model.vocabulary(1)]
    if flags.format == "transformers" and (reason := _unlike_marian(shape, sides)):
        raise UserError(
            f"Transformers has no model that holds {flags.model}: {reason}. --format ctranslate2 "
            "holds it."
        )
    target, tokens = sides[1], [words.tokens for words in sides]
    roles = {"bos": target.bos, "eos": target.eos, "unk": target.unknown, "pad": target.pad}
    special = {role: index for role, index in roles.items() if index is not None}
    contents = folder, shape, model.weights(flags.checkpoint), tokens, special, target.never
    if flags.format == "transformers":
        write_marian(*contents, model.languages, model.search.beam_size)
    else:
        write_ctranslate2(*contents)
    for name, words in zip(SPM_FILES, sides):
        if isinstance(words, Subwords):
            (folder / name).write_bytes(words.data)
    (folder / "README.md").write_text(_readme(flags.format, model, sides), "utf-8")


def _unlike_marian(shape: Architecture, sides: list[Vocabulary]) -> str | None:
    if shape.pre_norm:
        return "its LayerNorm comes before each sublayer, and Marian's after it (--norm post)"
    if shape.embedding_norm or not shape.paired_positions:
        return "it has GluonNLP's positions and LayerNorm of the embeddings, which Marian lacks"
    if not all(isinstance(words, Subwords) for words in sides):
        return "it reads words, and Marian's tokenizer needs SentencePiece's subwords"
    return None


def _readme(kind: str, model: Trained, sides: list[Vocabulary]) -> str:
    def plain(text: str) -> bool:  # Names come from users' files, and here would become code.
        return bool(re.fullmatch(r"[\w+-]+", text))

    source, target = (isinstance(words, Subwords) for words in sides)
    tags = [model.form.tag] if model.form.tag else sides[0].tags
    tag = min((tag for tag in tags if plain(tag[2:-2])), default="")
    joined = 'text.replace("@@ ", "")' if model.form.pieces else "text"
    if model.form.sentencepiece and not target:
        joined += '.replace(" ", "").replace("▁", " ").strip()'
    tokens = [
        "import sentencepiece\n" * (source or target),
        f"cut = {_SPM.format(SPM_FILES[0])}.encode_as_pieces" if source else "cut = str.split",
        f"write = {_SPM.format(SPM_FILES[1])}.decode" if target else 'write = " ".join',
    ]
    program = (_TRANSFORMERS if kind == "transformers" else _CTRANSLATE2).format(
        tokens="\n".join(tokens),
        encoded='[text.split()[0], *cut(text.partition(" ")[2])]' if tag else "cut(text)",
        joined=joined,
        beams=int(model.search.beam_size),
        tag=f"{tag} " * bool(tag),
    )
    named = model.languages and all(map(plain, model.languages))
    languages = " from {} to {}".format(*model.languages or ()) if named else ""
    return _CARD.format(
        format=kind,
        languages=languages,
        needs=_NEEDS[kind],
        tags=_TAGS * bool(tag),
        program=program,
    )
