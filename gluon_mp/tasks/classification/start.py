"""The model that a run starts with. Only the first worker needs the hub or the files."""

import json
from typing import Any, NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.encoders.tokenizer import read_tokenizer
from gluon_mp.interop import bert_params as gluonnlp_params
from gluon_mp.interop.bert_names import draw_head, from_transformers
from gluon_mp.interop.hub import NOT_ON_THE_HUB, Pretrained, gluonnlp_dataset, hub_name
from gluon_mp.models.bert import Architecture
from gluon_mp.tasks.classification.flags import Flags
from gluon_mp.tasks.classification.predictor import TOKENIZER_FILE
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.saved_model import RUN_FILE


class Definition(NamedTuple):
    config: dict[str, Any]
    tokenizer: str
    tokenizer_config: dict[str, Any]
    gluonnlp_tokens: list[str] | None  # The vocabulary of the .params file to start from.


def read_definition(flags: Flags, folder: RunFolder) -> Definition:
    """A resume takes it from the run folder, and so needs no network."""
    model, theirs = flags.model, flags.gluonnlp
    params = theirs.model_parameters or theirs.pretrained_bert_parameters
    dataset = gluonnlp_dataset(model.bert_model, model.bert_dataset)
    if dataset == NOT_ON_THE_HUB and not params:
        raise UserError(
            f"The hub has no weights for --bert_dataset {dataset}. Give GluonNLP's file as "
            "--pretrained_bert_parameters, with --bert_vocab."
        )
    tokens = gluonnlp_params.find_tokens(params, theirs.bert_vocab, dataset) if params else None
    if (run := folder.saved(RUN_FILE)) and (tokenizer := folder.saved(TOKENIZER_FILE)):
        card = json.loads(run)["model"]
        return Definition(card["config"], tokenizer.decode(), card["tokenizer_config"], tokens)
    pretrained = Pretrained(hub_name(model.bert_model, model.bert_dataset))
    config = pretrained.config()
    return Definition(config, *read_tokenizer(pretrained, config["model_type"]), tokens)


def first_weights(
    flags: Flags, shape: Architecture, tokens: list[str], ids: dict[str, int]
) -> Tensors:
    theirs, name = flags.gluonnlp, hub_name(flags.model.bert_model, flags.model.bert_dataset)
    if path := theirs.model_parameters or theirs.pretrained_bert_parameters:
        with_head = theirs.model_parameters is not None
        loaded = gluonnlp_params.import_params(path, shape, tokens, ids, with_head=with_head)
    else:
        loaded = from_transformers(Pretrained(name).weights(), shape, name)
    if "pooler.weight" not in loaded:
        log.info(f"{path or name} has no pooler, so that starts at random, as the head does.")
    if "head.weight" not in loaded and flags.run.max_updates == 0:
        log.warning("Nothing is trained and there is no --model_parameters, so the head is random.")
    return draw_head(shape, flags.update.seed) | loaded
