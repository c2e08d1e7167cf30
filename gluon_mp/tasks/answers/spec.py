"""`finetune_squad`, and its models."""

from gluon_mp.encoders.finetuning import finetuning
from gluon_mp.tasks.answers.flags import Flags
from gluon_mp.tasks.answers.predictor import EvaluateFlags, PredictFlags, Predictor
from gluon_mp.tasks.answers.task import AnswersTask
from gluon_mp.tasks.spec import TaskSpec, with_heads

# It has learnt to read a question and a passage together, so a few updates are enough.
_DEMO = {"bert_model": "cross-encoder/ms-marco-MiniLM-L6-v2", "batch_size": 12, "lr": 1e-4}
_DEMO_DATA = "questions from model-written, model-labelled templates"
_TRAIN = finetuning("finetune_squad", Flags, AnswersTask, _DEMO, _DEMO_DATA)
ANSWERS = TaskSpec([_TRAIN], with_heads(["answers"], Predictor), EvaluateFlags, PredictFlags)
