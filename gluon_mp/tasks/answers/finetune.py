"""The `finetune_squad` command."""

from collections.abc import Sequence
from dataclasses import replace

from gluon_mp.encoders.finetuning import run_finetuning
from gluon_mp.encoders.flags import ModelFlags
from gluon_mp.tasks.answers.flags import Flags
from gluon_mp.tasks.answers.task import AnswersTask
from gluon_mp.training.flags import refuse_left_out, with_our_names

_DEMO = Flags(
    # It has learnt to read a question and a passage together, so a few updates are enough.
    model=ModelFlags("cross-encoder/ms-marco-MiniLM-L6-v2"),
    update=replace(Flags().update, batch_size=12, lr=1e-4),
)
_DEMO_LINE = (
    "This is a demonstration, on questions from model-written, model-labelled templates. For real "
    "data, give --train FILE."
)
_GLUONNLP_NAMES = {
    "max_seq_length": "max_len",
    "test_batch_size": "dev_batch_size",
    "only_predict": "only_inference",
}
_LEFT_OUT = {
    "model_parameters": (
        "is not offered here. Give a run folder or a Hugging Face model as --bert_model, or an "
        "encoder's file as --pretrained_bert_parameters."
    ),
    "uncased sentencepiece": "follows from the model. Choose that with --bert_model.",
    "debug": "is not offered. For a short trial, give --max_updates 10.",
}


def main(argv: Sequence[str]) -> None:
    refuse_left_out(argv, _LEFT_OUT)
    argv = with_our_names(argv, _GLUONNLP_NAMES)
    run_finetuning("finetune_squad", argv, _DEMO, _DEMO_LINE, AnswersTask)
