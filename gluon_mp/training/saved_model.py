"""The part of a run folder that later commands read: `run.json` and the best weights."""

import json
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Format, Tensors, read_tensors

RUN_FILE, RUN_FORMAT = "run.json", Format("run")
MODEL_FILE, MODEL_FORMAT = "model.safetensors", Format("model")


def read_run(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    if not path.is_file():
        raise UserError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
    try:
        record = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    return RUN_FORMAT.upgrade(path, record, {}, record)[1]


def read_model(folder: Path, command: str) -> tuple[dict[str, Any], Tensors]:
    """The description and best weights of a model that `command` trained."""
    record = read_run(folder)
    if record["command"] != command:
        raise UserError(f"{folder} is a run of {record['command']}; this needs one of {command}.")
    if not (folder / MODEL_FILE).exists():
        raise UserError(f"{folder} has no model yet. The first validation writes one.")
    return record["model"], read_tensors(folder / MODEL_FILE, MODEL_FORMAT)[0]
