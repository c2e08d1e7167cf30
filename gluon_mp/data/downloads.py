"""Running GluonNLP's loaders, which download, so that a failure tells the user what to do."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from gluon_mp.base.errors import UserError
from gluon_mp.data.cache import taking_turns


def mxnet_home() -> Path:
    """Where GluonNLP keeps its downloads."""
    return Path(os.environ.get("MXNET_HOME", "~/.mxnet")).expanduser()


@contextlib.contextmanager
def downloading(what: str, folder: Path, cure: str) -> Iterator[None]:
    """One worker of a machine at a time, with MXNet's messages kept off standard output."""
    folder.mkdir(parents=True, exist_ok=True)
    with (
        taking_turns(folder / ".lock", f"downloads {what}"),
        contextlib.redirect_stdout(sys.stderr),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        try:
            yield
        except Exception as error:  # The loaders raise anything from UserWarning to RuntimeError.
            raise UserError(f"{what} could not be downloaded ({error}). {cure}") from error
