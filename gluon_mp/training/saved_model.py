"""The part of a run folder that later commands read: `run.json` and the best weights."""

import json
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, read_tensors
from gluon_mp.training.formats import RUN, model_format

RUN_FILE, MODEL_FILE = "run.json", "model.safetensors"


def read_run(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    if not path.is_file():
        raise UserError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
    try:
        record = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    return RUN.upgrade(path, record, {}, record)[1]


def read_best(folder: Path, run: dict[str, Any]) -> tuple[Tensors, dict[str, Any]]:
    """The best weights, and their epoch, update and metrics."""
    if not (folder / MODEL_FILE).exists():
        raise UserError(f"{folder} has no model yet. The first validation writes one.")
    return read_tensors(folder / MODEL_FILE, model_format(run))
