"""Rows of ids as an encoder takes them."""

import numpy as np

from gluon_mp.data.corpus import Sequences


def encoder_inputs(
    ids: Sequences, types: Sequences, rows: np.ndarray, multiple: int = 1
) -> dict[str, np.ndarray]:
    padded, lengths = ids.padded(rows, multiple)
    return {"ids": padded, "types": types.padded(rows, multiple)[0], "lengths": lengths}
