"""The `finetune_bert` command."""

import functools
from collections.abc import Sequence

from gluon_mp.tasks.classification.flags import Flags, parse_flags
from gluon_mp.tasks.classification.task import ClassificationTask
from gluon_mp.training.command import run_training

_DEMO = (
    "This is a demonstration, on a small sample of model-written, model-labelled messages. For "
    "real data, give --train FILE, or --task_name MRPC."
)


def main(argv: Sequence[str]) -> None:
    flags = parse_flags(argv)
    own_folder = flags.run.save_dir != Flags().run.save_dir
    run_training(
        "finetune_bert",
        argv,
        flags,
        functools.partial(ClassificationTask, flags),
        first_line=_DEMO if flags.data.is_demo else None,
        # GluonNLP's users run --only_inference in the folder that they trained in.
        nest=flags.validation.only_inference or flags.data.is_demo and not own_folder,
    )
