"""The `train_gnmt` command."""

import functools
from collections.abc import Sequence

from gluon_mp.tasks.translation.flags import Flags, parse_flags
from gluon_mp.tasks.translation.task import TranslationTask
from gluon_mp.training.command import run_training

_DEMO = (
    "This is a demonstration, on a generated corpus in an invented language. For real data, give "
    "--train PREFIX --src_lang de --tgt_lang en, or --dataset Multi30k."
)


def main(argv: Sequence[str]) -> None:
    flags = parse_flags(argv)
    run_training(
        "train_gnmt",
        argv,
        flags,
        functools.partial(TranslationTask, flags),
        first_line=_DEMO if flags.data.is_demo else None,
        nest=flags.data.is_demo and flags.run.save_dir == Flags().run.save_dir,
    )
