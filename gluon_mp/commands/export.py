"""The `export_bert` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gluon_mp.base.console import log, print_result
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import new_folder
from gluon_mp.config.given import parse
from gluon_mp.config.schema import at_least
from gluon_mp.encoders.export import ONNX_FILE, Form, export
from gluon_mp.encoders.params_source import Told, open_params
from gluon_mp.encoders.source import is_run, open_stored


@dataclass(frozen=True)
class Flags:
    """Write a model, with its labels and tokenizer, as a folder that runs without gluon_mp."""

    model: str
    """A run folder, an exported folder, a Hugging Face id, or a .params file of GluonNLP."""
    output: Path
    """A new or empty folder."""
    format: Form = "transformers"
    """gluonnlp is model.params, for load_parameters. mxnet is for SymbolBlock.imports."""
    quantize: Literal["int8"] | None = None
    """For --format onnx: a quarter of the size, and faster on CPUs. A few answers change."""
    labels: str | None = None
    """Of a .params file: its classes or tags in order, as A,B,C."""
    num_heads: int | None = None
    """Of a .params file whose size is not that of a model with a name."""
    bert_vocab: Path | None = None
    """Of a .params file. Default: gluonnlp.vocab beside it, or else that of --bert_dataset."""
    bert_dataset: str | None = None
    """Of a .params file, as in GluonNLP's scripts. Its name says cased or uncased."""

    def __post_init__(self) -> None:
        at_least(self, 1, "num_heads")
        if self.quantize and self.format != "onnx":
            raise UserError(f"--quantize needs --format onnx, and not {self.format}.")
        given = [name for name in Told._fields if getattr(self, name, None)]
        if given and not Path(self.model).is_file():
            raise UserError(f"--{given[0]} describes a .params file, and {self.model} is no file.")


def main(argv: Sequence[str]) -> None:
    flags = parse("export_bert", argv, Flags)
    path, told = Path(flags.model), Told.of(vars(flags))
    with new_folder(flags.output) as folder:
        stored = open_params(path, told) if path.is_file() else open_stored(flags.model)
        if stored.headed().new_head:
            log.warning(f"{flags.model} was saved before any update, so its head is random.")
        export(stored, flags.format, folder, in_int8=bool(flags.quantize))
    print_result(f"Wrote {flags.output}")
    if flags.quantize and is_run(path) and not stored.headed().new_head:
        from gluon_mp.commands.changed_answers import changed_answers  # It needs ONNX Runtime.

        print_result(changed_answers(path, flags.output / ONNX_FILE))
