"""The flags of GluonNLP's scripts that have another name here, or no place."""

_TRAINING = "output_dir:save_dir training_steps:max_updates eval_interval:valid_interval"
_TRANSLATION = f"{_TRAINING} init_from:model_parameters"
_NAMES = {
    "train_gnmt": _TRANSLATION,
    "train_transformer": f"{_TRANSLATION} epsilon:label_smoothing num_accumulated:accumulate",
    "finetune_bert": _TRAINING,
    "finetune_tagger": f"{_TRAINING} train_path:train dev_path:valid test_path:test "
    "seq_len:max_len num_epochs:epochs learning_rate:lr dataset_name:bert_dataset "
    "dropout_prob:dropout",
    "finetune_squad": f"{_TRAINING} max_seq_length:max_len test_batch_size:dev_batch_size "
    "only_predict:only_inference",
    "pretrain_bert": f"{_TRAINING} data_eval:valid max_seq_length:max_len num_steps:max_updates "
    "ckpt_dir:save_dir ckpt_interval:checkpoint_interval dataset_name:bert_dataset "
    "total_batch_size_eval:dev_batch_size",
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
    return dict(pair.split(":") for pair in _NAMES.get(command, "").split())


def left_out(command: str, name: str) -> str | None:
    """What to do without that flag."""
    advice = _LEFT_OUT.get(command, {}).items()
    return next((text for names, text in advice if name in names.split()), None)
