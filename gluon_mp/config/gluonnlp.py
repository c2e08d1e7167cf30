"""The flags of GluonNLP's scripts that have another name or form here, or no place.

No flag has an alias anywhere else, so a schema has each setting once.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.config.schema import Flag, Values


class Rewrite(NamedTuple):
    """An alias whose value is not simply that of one flag."""

    kind: Any
    meaning: str
    ours: Callable[[Any, Values], Values]  # From its value, and all that were given.
    depth: int = 0

    @property
    def flag(self) -> Flag:
        return Flag(self.kind, self.depth, frozenset(), None)


def _pretraining_data(paths: Any, given: Values) -> Values:
    if "objective" not in given:
        log.info(
            "GluonNLP's script also trains on next-sentence pairs. For that, add "
            "--objective mlm+nsp."
        )
    return {"train": paths}


def _tagging_data(paths: Any, given: Values) -> Values:
    return {"train": paths, "lr": given.get("lr", 5e-5), "epochs": given.get("epochs", 4)}


def _total_batch_size(total: int, given: Values) -> Values:
    steps = max(given.get("accumulate", 1), 1)
    if total < 1 or total % steps:
        raise UserError(f"--total_batch_size {total} must be a multiple of --accumulate, above 0.")
    return {"batch_size": total // steps}


def _pretrained(_: bool, given: Values) -> Values:
    has_model = given.keys() & {"model", "bert_model"}
    return {"from_scratch": False} | ({} if has_model else {"bert_model": "bert_12_768_12"})


def _names(pairs: str) -> dict[str, Any]:
    return dict(pair.split(":") for pair in pairs.split())


_TRAINING = _names(
    "gpu:gpus output_dir:save_dir training_steps:max_updates eval_interval:valid_interval"
)
_TRANSLATION = _TRAINING | {
    "init_from": "model_parameters",
    "average_checkpoint": Rewrite(
        bool,
        "--num_averages 5, unless that flag is given.",
        lambda _, given: {"num_averages": given.get("num_averages", 5)},
    ),
}
_ALIASES = {
    "doctor": _names("gpu:gpus"),
    "train_gnmt": _TRANSLATION,
    "train_transformer": _TRANSLATION
    | _names("epsilon:label_smoothing num_accumulated:accumulate"),
    "finetune_bert": _TRAINING,
    "finetune_embedder": _TRAINING,
    "finetune_tagger": {
        **_TRAINING,
        "train_path": Rewrite(
            Path, "--train, with GluonNLP's defaults of --lr and --epochs.", _tagging_data, depth=1
        ),
        **_names("dev_path:valid test_path:test seq_len:max_len"),
        **_names(
            "num_epochs:epochs learning_rate:lr dataset_name:bert_dataset dropout_prob:dropout"
        ),
    },
    "finetune_squad": {
        **_TRAINING,
        **_names(
            "max_seq_length:max_len test_batch_size:dev_batch_size only_predict:only_inference"
        ),
    },
    "pretrain_bert": {
        **_TRAINING,
        **_names("data_eval:valid max_seq_length:max_len num_steps:max_updates ckpt_dir:save_dir"),
        **_names("ckpt_interval:checkpoint_interval dataset_name:bert_dataset"),
        "total_batch_size_eval": "dev_batch_size",
        "data": Rewrite(Path, "--train.", _pretraining_data, depth=2),
        "model": Rewrite(
            str,
            "--bert_model, and --from_scratch unless there is --pretrained.",
            lambda name, given: {"bert_model": name, "from_scratch": not given.get("pretrained")},
        ),
        "pretrained": Rewrite(bool, "Start from the weights of --model.", _pretrained),
        "total_batch_size": Rewrite(int, "--batch_size times --accumulate.", _total_batch_size),
        "comm_backend": Rewrite(
            Literal["device", "nccl", "horovod", "dist_sync_device"],
            "--kvstore.",
            lambda name, _: {"kvstore": name.removesuffix("_device")},
        ),
        "raw": Rewrite(bool, "No effect: the input is always text.", lambda *_: {}),
    },
}
_LEFT_OUT = {
    "train_transformer": {
        "scaled": "is not needed: attention is always scaled.",
        "magnitude": "is not needed: the initial weights follow from --num_units.",
        "average_start": "is not offered. Average whole checkpoints with --num_averages.",
        "bleu": "is --bleu_tokenizer here: 13a, intl, or none for tokens as given.",
        "full": "is not offered. Give the test set that you want as --test.",
    },
    "finetune_bert": {
        "deploy model_prefix only_calibration num_calib_batches quantized_dtype calib_mode": "is "
        "for MXNet's INT8 deployment, which is not offered. To serve a model, run "
        "scripts/export_bert.py (gluon-mp export_bert)."
    },
    "finetune_tagger": {
        "cased": "follows from the model. Give --bert_model google-bert/bert-base-cased.",
        "save_checkpoint_prefix": "is not offered, as a run has a folder. Give --save_dir.",
    },
    "finetune_squad": {
        "uncased sentencepiece": "follows from the model. Choose that with --bert_model.",
        "debug": "is not offered. For a short trial, give --max_updates 10.",
    },
    "pretrain_bert": {
        "phase2 phase1_num_steps": "is not needed. For a second phase, start a new run with the "
        "first one's folder as --bert_model, and a larger --max_len.",
        "start_step": "is not needed: --resume goes on from the run folder's last checkpoint.",
        "short_seq_prob": "is not offered, so drop it. For short rows, train a phase with a low "
        "--max_len. With --objective mlm+nsp, short documents make short rows.",
        "sentencepiece": "is not offered. Give a WordPiece --vocab, or let --from_scratch learn "
        "one.",
        "num_buckets num_dataset_workers num_batch_workers circle_length repeat dataset_cached "
        "num_max_dataset_cached eval_use_npz no_compute_acc": "is not needed, so drop it: text is "
        "tokenised once, and rows are batched by length.",
    },
}


def other_names(command: str) -> dict[str, str]:
    """Ours, by theirs."""
    return {k: ours for k, ours in _ALIASES.get(command, {}).items() if isinstance(ours, str)}


def rewrites(command: str) -> dict[str, Rewrite]:
    return {k: ours for k, ours in _ALIASES.get(command, {}).items() if isinstance(ours, Rewrite)}


def rewritten(command: str, given: Values) -> Values:
    """In our flags alone. It takes a config file's values too, as one flag may need another."""
    table = rewrites(command)
    values = {name: value for name, value in given.items() if name not in table}
    for theirs in (name for name in table if given.get(name, False) is not False):
        for name, value in table[theirs].ours(given[theirs], given).items():
            if values.setdefault(name, value) != value:
                raise UserError(
                    f"--{theirs} and --{name} are two values for one setting. Give one."
                )
    return values


def left_out(command: str, name: str) -> str | None:
    """What to do without that flag."""
    advice = _LEFT_OUT.get(command, {}).items()
    return next((text for names, text in advice if name in names.split()), None)
