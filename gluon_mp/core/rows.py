"""Results with a row for each of a micro-batch's, and joining them over devices and workers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.comm.workers import Workers

# The keys tell the structure to a worker that had no rows: "", or "#0" and up, or ".name".
Flat = dict[str, Any]


def flatten(results: Any, rows: int, source: str) -> Flat:
    if isinstance(results, Mapping):
        flat = {f".{name}": array for name, array in results.items()}
    elif isinstance(results, tuple | list):
        flat = {f"#{at}": array for at, array in enumerate(results)}
    else:
        flat = {"": results}
    shapes = [getattr(array, "shape", None) for array in flat.values()]
    if not flat or not all(shape and shape[0] == rows for shape in shapes):
        raise ValueError(
            f"{source} must return an array, or a tuple or dict of arrays, each with its rows on "
            f"axis 0. For {rows} rows it gave the shapes {shapes}."
        )
    return flat


def unflatten(flat: Flat) -> Any:
    if "" in flat:
        return flat[""]
    return tuple(flat.values()) if "#0" in flat else {key[1:]: flat[key] for key in flat}


def on_host(flat: Flat) -> dict[str, np.ndarray]:
    return {k: v.asnumpy() if isinstance(v, NDArray) else np.asarray(v) for k, v in flat.items()}


def join(parts: Sequence[Flat], workers: Workers) -> tuple[dict[str, np.ndarray], int]:
    """All workers' rows in order, and how many come before this worker's."""
    everyones = workers.gather_arrays(_concatenate([on_host(part) for part in parts]))
    before = sum(count_rows(part) for part in everyones[: workers.rank])
    return _concatenate([part for part in everyones if part]), before


def count_rows(flat: Flat) -> int:
    return next((len(array) for array in flat.values()), 0)


def _concatenate(parts: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    shapes = [{name: array.shape[1:] for name, array in part.items()} for part in parts]
    if other := next((one for one in shapes if one != shapes[0]), None):
        raise ValueError(
            f"A row's results have the shapes {list(shapes[0].values())} in one micro-batch and "
            f"{list(other.values())} in another, so they cannot be joined. Pad them alike."
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts or [{}])[0]}
