"""The `finetune_tagger` command."""

from collections.abc import Sequence
from dataclasses import replace

from gluon_mp.encoders.finetuning import run_finetuning
from gluon_mp.encoders.flags import DEMO_MODEL
from gluon_mp.tasks.tagging.flags import Flags
from gluon_mp.tasks.tagging.task import TaggingTask
from gluon_mp.training.flags import refuse_left_out, with_our_names

_DEMO = Flags(
    model=DEMO_MODEL,
    update=replace(Flags().update, batch_size=16, lr=2e-4),
    run=replace(Flags().run, epochs=2),
)
_DEMO_LINE = (
    "This is a demonstration, on sentences from model-written, model-labelled templates. For real "
    "data, give --train FILE."
)
_GLUONNLP_NAMES = {
    "train_path": "train",
    "dev_path": "valid",
    "test_path": "test",
    "seq_len": "max_len",
    "num_epochs": "epochs",
    "learning_rate": "lr",
    "dataset_name": "bert_dataset",
    "dropout_prob": "dropout",
}
_LEFT_OUT = {
    "cased": "follows from the model. Give --bert_model google-bert/bert-base-cased.",
    "save_checkpoint_prefix": "is not offered, as a run has a folder. Give --save_dir.",
}


def main(argv: Sequence[str]) -> None:
    refuse_left_out(argv, _LEFT_OUT)
    argv = with_our_names(argv, _GLUONNLP_NAMES)
    run_finetuning("finetune_tagger", argv, _DEMO, _DEMO_LINE, TaggingTask)
