"""`gluon-mp COMMAND`. The scripts in `scripts/` are the same commands."""

import importlib
import logging
import os
import shlex
import sys
import warnings
from collections.abc import Sequence

from gluon_mp.base.console import PROGRAM_VARIABLE, show_messages
from gluon_mp.base.errors import explain
from gluon_mp.cluster.devices import reuse_freed_memory

COMMANDS = {
    "train_transformer": ("tasks.translation.transformer", "Train a translation model."),
    "train_gnmt": ("tasks.translation.gnmt", "Train a translation model of LSTMs."),
    "translate": ("tasks.translation.translate", "Translate lines."),
    "finetune_bert": ("tasks.classification.finetune", "Fine-tune an encoder to label texts."),
    "pretrain_bert": ("tasks.pretraining.pretrain", "Pre-train BERT on plain text."),
    "finetune_tagger": ("tasks.tagging.finetune", "Fine-tune an encoder to tag words."),
    "finetune_squad": ("tasks.answers.finetune", "Fine-tune an encoder to find answers."),
    "predict": ("commands.predict", "Run a fine-tuned model on a file."),
    "evaluate": ("commands.evaluate", "Score a model on a labelled file."),
    "export_bert": ("commands.export", "Write a model for Transformers, or for MXNet alone."),
    "doctor": ("commands.doctor", "Check that these devices give one device's update."),
    "launch": ("commands.launch", "Run your own training loop on several processes."),
    "install_cuda": ("commands.install_cuda", "Install MXNet's CUDA build and its libraries."),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a user's mistake, 1 for another failure."""
    command, *flags = (sys.argv[1:] if argv is None else argv) or [""]
    if command.replace("-", "_") not in COMMANDS:
        asked = command in ("-h", "--help")
        listed = "\n".join(f"  {name:19}{text}" for name, (_, text) in COMMANDS.items())
        print(
            f"usage: gluon-mp COMMAND [--help]\n\n{listed}",
            file=sys.stdout if asked else sys.stderr,
        )
        return 0 if asked else 2
    reuse_freed_memory()
    show_messages()
    for library in ("matplotlib", "sacrebleu", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="mxnet|gluonnlp|sklearn|scipy")
            module = importlib.import_module(f"gluon_mp.{COMMANDS[command.replace('-', '_')][0]}")
            module.main(flags)
    except (Exception, KeyboardInterrupt) as error:
        if not (known := explain(error)):
            raise
        print(known if known.status > 128 else f"Error: {known}", file=sys.stderr)
        return known.status
    return 0


def script(command: str) -> None:
    os.environ[PROGRAM_VARIABLE] = shlex.join([sys.executable, sys.argv[0]])
    sys.exit(main([command, *sys.argv[1:]]))
