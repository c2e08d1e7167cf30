"""The model that `--model_parameters` names: one of our runs, or a GNMT `.params` file."""

from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.errors import UserError
from gluon_mp.tasks.translation.stored import StoredModel, run_around

OUR_PARAMS = "valid_best.params"


class Start(NamedTuple):
    weights_file: Path
    run: StoredModel | None  # With the vocabularies and the languages.

    @property
    def is_params(self) -> bool:
        return self.weights_file.suffix != ".safetensors"


def find_start(path: Path) -> Start:
    if not path.exists():
        raise UserError(f"--model_parameters {path} does not exist.")
    is_ours = path.is_dir() or path.suffix == ".safetensors"
    # Any other .params file in a run folder may be of another model.
    if run_around(path) and (is_ours or path.name == OUR_PARAMS):
        run = StoredModel(path)
        return Start(run.weights_file, run)
    if is_ours:
        raise UserError(
            f"--model_parameters {path} is not a run folder, nor in one. Give the folder that "
            "holds the model's run.json and vocabularies."
        )
    return Start(path, None)
