"""The `export_bert` command."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gluon_mp.base.console import print_result
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import write_bytes, write_safetensors
from gluon_mp.encoders.tokenizer import TOKENIZER_FILE
from gluon_mp.interop.bert_names import to_transformers
from gluon_mp.interop.hub import architecture
from gluon_mp.tasks.classification.predictor import read_run
from gluon_mp.training.flags import parse

_PROBLEMS = {
    "class": "single_label_classification",
    "multi": "multi_label_classification",
    "score": "regression",
}


@dataclass(frozen=True)
class Flags:
    """Write a run's best model as a folder that Transformers loads, with labels and tokenizer."""

    model: Path
    """The run folder."""
    output: Path
    """A new or empty folder."""


def main(argv: Sequence[str]) -> None:
    flags = parse("export_bert", argv, Flags)
    card, tokenizer, weights = read_run(flags.model)
    if flags.output.exists() and any(flags.output.iterdir()):
        raise UserError(f"--output {flags.output} is not empty. Choose another folder.")
    flags.output.mkdir(parents=True, exist_ok=True)
    shape, labels = architecture(card.config), card.classes or ["score"]
    stale = ("_name_or_path", "_num_labels", "num_labels", "transformers_version", "torch_dtype")
    config = {key: value for key, value in card.config.items() if key not in stale} | {
        "architectures": [f"{shape.family.capitalize()}ForSequenceClassification"],
        "dtype": "float32",
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
        "problem_type": _PROBLEMS[card.labels.kind],
    }
    tokenizer_config = card.tokenizer_config | {"model_max_length": card.max_len}
    theirs = to_transformers(weights, shape)
    write_safetensors(flags.output / "model.safetensors", theirs, {"format": "pt"})
    write_bytes(flags.output / TOKENIZER_FILE, tokenizer.encode())
    for name, content in (("tokenizer_config.json", tokenizer_config), ("config.json", config)):
        write_bytes(flags.output / name, json.dumps(content, indent=1).encode())
    print_result(f"Wrote {flags.output}")
