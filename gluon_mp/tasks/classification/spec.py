"""`finetune_bert`, and its models."""

from gluon_mp.encoders.finetuning import finetuning
from gluon_mp.encoders.flags import DEMO_MODEL
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.predictor import EvaluateFlags, PredictFlags, Predictor
from gluon_mp.tasks.classification.task import ClassificationTask
from gluon_mp.tasks.spec import TaskSpec, with_heads

_DEMO = {"bert_model": DEMO_MODEL, "batch_size": 16, "lr": 1e-4, "epochs": 6, "log_interval": 4}
_DEMO_DATA = "a small sample of model-written, model-labelled messages"
_TRAIN = finetuning("finetune_bert", Flags, ClassificationTask, _DEMO, _DEMO_DATA)
_HEADS = ["classes", "multi", "score"]
CLASSIFICATION = TaskSpec([_TRAIN], with_heads(_HEADS, Predictor), EvaluateFlags, PredictFlags)
