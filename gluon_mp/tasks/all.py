"""Every task. Those that tell their models without reading an encoder's weights come first."""

from gluon_mp.tasks.answers.spec import ANSWERS
from gluon_mp.tasks.classification.spec import CLASSIFICATION
from gluon_mp.tasks.embedding.spec import EMBEDDINGS
from gluon_mp.tasks.pretraining.spec import PRETRAINING
from gluon_mp.tasks.tagging.spec import TAGGING
from gluon_mp.tasks.translation.spec import TRANSLATION

TASKS = (TRANSLATION, CLASSIFICATION, TAGGING, ANSWERS, EMBEDDINGS, PRETRAINING)
TRAINING = {command.name: command for task in TASKS for command in task.commands}
