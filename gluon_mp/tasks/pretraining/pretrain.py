"""The `pretrain_bert` command."""

import functools
from collections.abc import Sequence

from gluon_mp.tasks.pretraining.flags import Flags, parse_flags
from gluon_mp.tasks.pretraining.task import PretrainingTask
from gluon_mp.training.command import run_training
from gluon_mp.training.flags import named_flags

_DEMO = "This is a demonstration, on a generated text. For your own, give --train FILE."
_NO_PAIRS = (
    "GluonNLP's script also trains on next-sentence pairs. For that, add --objective mlm+nsp."
)


def main(argv: Sequence[str]) -> None:
    flags, named = parse_flags(argv), named_flags(argv)
    is_demo = not flags.data.train
    expects_pairs = "data" in named and "objective" not in named
    run_training(
        "pretrain_bert",
        argv,
        flags,
        functools.partial(PretrainingTask, flags),
        first_line=_DEMO if is_demo else _NO_PAIRS if expects_pairs else None,
        nest=is_demo and flags.run.save_dir == Flags().run.save_dir,
    )
