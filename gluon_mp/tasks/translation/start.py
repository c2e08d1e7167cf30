"""The model that `--init_from` names: one of our runs, Marian's, or GluonNLP's `.params` file."""

import functools
from pathlib import Path

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop import gnmt_params, transformer_names
from gluon_mp.models.gnmt import GNMT
from gluon_mp.models.weights import read_params
from gluon_mp.tasks.translation.stored import (
    Network,
    StoredModel,
    Trained,
    may_be_on_the_hub,
    open_marian,
    run_around,
)

OUR_PARAMS = "valid_best.params"


class StartingModel:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model: Trained | None = None  # With the vocabularies and the languages.
        if not path.exists() and not may_be_on_the_hub(path):
            raise UserError(f"--init_from {path} does not exist.")
        self.is_params = path.is_file() and path.suffix != ".safetensors"
        # Any other .params file in a run folder may be of another model.
        if run_around(path) and (not self.is_params or path.name == OUR_PARAMS):
            self.model = StoredModel(path)
        elif not self.is_params:
            self.model = open_marian(path, "--init_from")

    @functools.cached_property
    def params(self) -> Tensors:
        return read_params(self.path)

    @property
    def command(self) -> str:
        if self.model:
            return self.model.command
        return "train_transformer" if transformer_names.is_gluonnlps(self.params) else "train_gnmt"

    def weights(self, net: Network) -> Tensors:
        """Under our names."""
        if self.model and not self.is_params:
            return self.model.weights()
        read = gnmt_params.imported if isinstance(net, GNMT) else transformer_names.imported
        return read(self.params, net, self.path)
