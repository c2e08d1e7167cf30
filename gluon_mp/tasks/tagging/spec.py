"""`finetune_tagger`, and its models."""

from gluon_mp.encoders.finetuning import finetuning
from gluon_mp.encoders.flags import DEMO_MODEL
from gluon_mp.tasks.spec import TaskSpec, with_heads
from gluon_mp.tasks.tagging.flags import Flags
from gluon_mp.tasks.tagging.predictor import EvaluateFlags, PredictFlags, Predictor
from gluon_mp.tasks.tagging.task import TaggingTask

_DEMO = {"bert_model": DEMO_MODEL, "batch_size": 16, "lr": 2e-4, "epochs": 2}
_DEMO_DATA = "sentences from model-written, model-labelled templates"
_TRAIN = finetuning("finetune_tagger", Flags, TaggingTask, _DEMO, _DEMO_DATA)
TAGGING = TaskSpec([_TRAIN], with_heads(["tags"], Predictor), EvaluateFlags, PredictFlags)
