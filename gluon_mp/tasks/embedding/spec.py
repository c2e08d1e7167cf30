"""`finetune_embedder`, and what `predict`, `evaluate` and `gluon_mp.load` do with its models."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gluon_mp.base.console import Progress, log
from gluon_mp.base.errors import UserError
from gluon_mp.data.flags import KeepFlags, TableFlags, with_kept
from gluon_mp.data.output import write_output
from gluon_mp.data.sample import Row
from gluon_mp.data.streaming import in_chunks
from gluon_mp.data.text import ending
from gluon_mp.encoders.finetuning import finetuning
from gluon_mp.encoders.flags import LengthFlags
from gluon_mp.encoders.model import Model
from gluon_mp.interop.embedding_head import EMBEDDING
from gluon_mp.tasks.embedding.columns import open_table, text_to_embed
from gluon_mp.tasks.embedding.flags import ColumnFlags, Flags, PromptFlags
from gluon_mp.tasks.embedding.objectives import objective_for, with_prompts
from gluon_mp.tasks.embedding.output import json_lines, write_npy
from gluon_mp.tasks.embedding.reading import read_examples
from gluon_mp.tasks.embedding.task import EmbeddingTask
from gluon_mp.tasks.embedding.vectors import Text, TextEncoder
from gluon_mp.tasks.spec import TaskSpec, with_heads
from gluon_mp.training import predictor

_CHUNK = 4096  # Rows. Enough to find batches of one length among them.


@dataclass(frozen=True)
class PredictFlags(TableFlags, KeepFlags, LengthFlags, predictor.PredictFlags):
    prompt: str | None = None
    """For an embedding model: what goes before each text, as in 'query: '. Default: the model's.
    Its vectors are written as JSONL, or as an array if --output ends in .npy."""


@dataclass(frozen=True)
class EvaluateFlags(PromptFlags, ColumnFlags, LengthFlags, predictor.EvaluateFlags):
    pass


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model, self._encoder, self.account = model, TextEncoder(model), model.account

    def encode(self, texts: Sequence[str], prompt: str | None) -> np.ndarray:
        prompt = self._encoder.modules.prompt() if prompt is None else prompt
        if not isinstance(prompt, str):
            raise TypeError(f"prompt must be a string, not {prompt!r:.80}.")
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(f"texts[{index}] must be a string, not {text!r:.80}.")
        return self._encoder.vectors([Text(prompt, text) for text in texts])

    def predict_file(self, flags: PredictFlags) -> None:
        as_array = _is_npy(flags)
        asked = (*flags.texts, *flags.kept)
        table = open_table(flags.input, flags, flags.encoding, asked, to_predict=True)
        column = text_to_embed(table, flags)
        kept = [table.require(name, "--keep_columns") for name in flags.kept]
        table.doubt_first_row()
        log.info(f"{table.name} ({table.header_note}). Text: column {table.name_of(column)}.")
        self._mention_prompts(flags.prompt)

        def encoded() -> Iterator[tuple[list[Row], np.ndarray]]:
            """A blank row has the vector of an empty text, so that the rows stay in step."""
            rows, progress = table.rows([column], optional=kept), Progress("Encoding", "rows")
            for chunk in in_chunks(rows, flags.input, _CHUNK, Row.characters, progress):
                cure = "Choose another with --text_columns."
                texts = [table.text(row, column, cure) if row.cells else "" for row in chunk]
                yield chunk, self.encode(texts, flags.prompt)

        def lines() -> Iterator[bytes]:
            index, _, *names = with_kept(["index", "embedding"], map(table.name_of, kept))
            indices = itertools.count()
            for rows, vectors in encoded():
                copies = ([row.cells[at] if row.cells else None for at in kept] for row in rows)
                records = ({index: next(indices), **dict(zip(names, own))} for own in copies)
                yield b"".join(json_lines(records, vectors))

        if flags.output and as_array:
            write_npy(flags.output, (v for _, v in encoded()), self._model.net.dimensions)
        else:
            write_output(flags.output, lines())

    def evaluate_file(self, flags: EvaluateFlags) -> predictor.Evaluation:
        insists = bool(flags.text_columns or flags.label_column)
        if not insists:
            own = self._model.config.own
            flags = replace(
                flags, text_columns=own.get("text_columns"), label_column=own.get("label_column")
            )
        examples = read_examples(flags.input, flags, flags.encoding, self.account, insists=insists)
        log.info(examples.summary())
        modules = with_prompts(self._encoder.modules, flags, examples)
        objective = objective_for(examples, modules, self._model.job.kernels)
        by_row, header, rows = objective.score(self._encoder)
        numbered = ([index, *row] for index, row in enumerate(rows))
        return predictor.Evaluation(
            by_row.metrics(), objective.metric, by_row, header[1:], numbered
        )

    def _mention_prompts(self, given: str | None) -> None:
        modules = self._encoder.modules
        named = [f"{text!r} for a {name}" for name, text in modules.prompts.items() if text]
        if named and given is None and not modules.prompt():
            log.warning(f"The model expects a prompt: {', '.join(named)}. Give one as --prompt.")


def _is_npy(flags: PredictFlags) -> bool:
    said = ending(flags.output) if flags.output else ""
    if flags.output_format in ("tsv", "csv") or said in (".tsv", ".csv", ".xlsx", ".parquet"):
        raise UserError(
            "Vectors are written as JSONL or as an array. Give --output FILE.jsonl or FILE.npy."
        )
    if said == ".npy" and (
        flags.output_format or flags.kept or flags.output and flags.output.suffix.lower() != said
    ):
        raise UserError(
            "A .npy file is an array with a vector for each row, and no more. For --keep_columns, "
            "--output_format or .gz, give --output FILE.jsonl."
        )
    return said == ".npy"


_DEMO = {"batch_size": 30, "lr": 2e-4, "epochs": 3, "log_interval": 3}
_DEMO_DATA = "a small sample of model-written questions and answers"
_TRAIN = finetuning("finetune_embedder", Flags, EmbeddingTask, _DEMO, _DEMO_DATA)
EMBEDDINGS = TaskSpec([_TRAIN], with_heads([EMBEDDING], Predictor), EvaluateFlags, PredictFlags)
