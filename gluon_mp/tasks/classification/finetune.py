"""The `finetune_bert` command."""

from collections.abc import Sequence
from dataclasses import replace

from gluon_mp.encoders.finetuning import run_finetuning
from gluon_mp.encoders.flags import DEMO_MODEL
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.task import ClassificationTask
from gluon_mp.training.flags import refuse_left_out

_DEMO = Flags(
    model=DEMO_MODEL,
    update=replace(Flags().update, batch_size=16, lr=1e-4),
    run=replace(Flags().run, epochs=6, log_interval=4),
)
_DEMO_LINE = (
    "This is a demonstration, on a small sample of model-written, model-labelled messages. For "
    "real data, give --train FILE, or --task_name MRPC."
)
_LEFT_OUT = {
    "deploy model_prefix only_calibration num_calib_batches quantized_dtype calib_mode": (
        "is for MXNet's INT8 deployment, which is not offered. To serve a model, run "
        "scripts/export_bert.py (gluon-mp export_bert)."
    )
}


def main(argv: Sequence[str]) -> None:
    refuse_left_out(argv, _LEFT_OUT)
    run_finetuning("finetune_bert", argv, _DEMO, _DEMO_LINE, ClassificationTask)
