"""Folders from which a model runs without gluon_mp."""

import json
from pathlib import Path

from gluon_mp.base.storage import write_bytes, write_safetensors
from gluon_mp.encoders.source import OWN_KEY, Stored
from gluon_mp.encoders.tokenizer import TOKENIZER_FILE
from gluon_mp.interop.bert_config import with_head
from gluon_mp.interop.bert_names import to_transformers


def for_transformers(stored: Stored, folder: Path) -> None:
    card = stored.headed()
    theirs = to_transformers(stored.weights, card.shape, card.head)
    write_safetensors(folder / "model.safetensors", theirs, {"format": "pt"})
    write_bytes(folder / TOKENIZER_FILE, stored.definition.tokenizer.encode())
    config = with_head(card.config, card.head, card.classes) | {OWN_KEY: card.own}
    tokenizer_config = card.tokenizer_config | {"model_max_length": card.max_len}
    for name, content in (("tokenizer_config.json", tokenizer_config), ("config.json", config)):
        write_bytes(folder / name, json.dumps(content, indent=1).encode())
