"""Whether a user's loop makes the same updates on one context, on several, and before its port."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.core.trace import Trace, Update, trace

_SEVERAL = 4
_SHORT_BATCHES = (5, 3)  # Rows. The first are cut unevenly, and the second leave a context idle.


def verify(
    train: Callable[[list[mx.Context]], Any], *, reference: Callable[[], Any] | None = None
) -> None:
    """Raises a ValueError that names the first update and parameter that differ, and the cause.

    `train(contexts)` builds a net, makes a few updates and returns it, or a list of nets.
    `reference()` does the same with the loop as it was before the port. The gradients that reach
    the optimizer are compared, with dropout off. Weights would not do, as Adam hides a wrong scale
    and magnifies rounding; so they are put back after each update.
    """
    gpus = mx.context.num_gpus()
    several = [mx.cpu(at) for at in range(_SEVERAL)]
    if gpus > 1:
        several = [mx.gpu(at) for at in range(min(gpus, _SEVERAL))]
    on_several = f"on {len(several)} contexts"
    one = trace(lambda: train(several[:1]))
    if not any(update.gradient.any() for own in one.updates.values() for update in own):
        raise ValueError(
            "verify cannot decide: every gradient is 0. It gives weights of one shape the same "
            "first values, so if a student is to match a teacher, load the teacher's from a file."
        )
    if _first_difference(trace(lambda: train(several[:1]), noise=1), one):
        raise ValueError(
            "verify cannot decide: with dropout off, two runs on one context still differ. Seed "
            "the data, and turn off other noise in the forward pass while you verify."
        )
    if reference:
        _compare(one, trace(reference), "after the port", "in the reference", 1)
    found = _attempt(train, several, (), on_several)
    if (one.contexts, found.contexts) != ({several[0]}, set(several)):
        raise ValueError("train(contexts) must put its net on the contexts that it is given.")
    _compare(found, one, on_several, "on one", len(several))
    tried, short = f"1 and {len(several)} contexts", None
    with contextlib.suppress(Exception):  # The loop may read its batch elsewhere too.
        short = trace(lambda: train(several[:1]), _SHORT_BATCHES)
    if not (short and short.was_shortened):
        tried += ". Its batches could not be shortened, so give it batches of 5 and 3 rows"
    else:
        on_several += " with a short batch"
        found = _attempt(train, several, _SHORT_BATCHES, on_several)
        _compare(found, short, on_several, "on one", len(several))
        tried += ", and with short batches"
    count = max(map(len, one.updates.values()))
    as_before = "as in the reference, " if reference else ""
    print(f"Verified: {count} updates have the same gradients {as_before}on {tried}.")


def _attempt(train: Callable[..., Any], contexts: Any, rows: Sequence[int], where: str) -> Trace:
    try:
        return trace(lambda: train(contexts), rows)
    except Exception as error:
        said = str(error).rpartition("MXNetError: ")[2].strip()  # After MXNet's own traceback.
        cure = (
            "Cut batches with gluon_mp.split_batch, and let a LossRescaler make the backward "
            "passes, so that a context with no rows adds zero."
        )
        raise ValueError(
            f"The loop works on one context, and fails {where}. {cure if rows else ''}\n{said}"
        ) from error


def _compare(found: Trace, expected: Trace, here: str, there: str, contexts: int) -> None:
    if found.weights.keys() != expected.weights.keys():
        names = ", ".join(sorted(found.weights.keys() ^ expected.weights.keys()))
        raise ValueError(f"The nets {here} and {there} do not both have {names}.")
    for name, values in found.weights.items():
        if not np.array_equal(values, expected.weights[name]):
            raise ValueError(
                f"{name} has other values {here} than {there}, and not from an update. Use one "
                "initializer in both, and change no weight outside the Trainer while you verify."
            )
    if difference := _first_difference(found, expected):
        number, name = difference
        cause = _cause(found, expected, number, name, contexts)
        raise ValueError(
            f"Update {number + 1} of {name} is not the same {here} as {there}. {cause}"
        )


def _first_difference(found: Trace, expected: Trace) -> tuple[int, str] | None:
    names = list(dict.fromkeys([*expected.updates, *found.updates]))
    for number in range(max(map(len, [*found.updates.values(), *expected.updates.values()]))):
        pairs = {name: (found.at(name, number), expected.at(name, number)) for name in names}
        # A gradient that is truly 0 holds only the rounding of the others.
        largest = max((_norm(old.gradient) for _, old in pairs.values() if old), default=0)
        for name, (new, old) in pairs.items():
            if (new or old) and not (new and old and _agree(new, old, largest)):
                return number, name
    return None


def _agree(new: Update, old: Update, largest: float) -> bool:
    rounding = 3e-2 if old.is_half else 1e-3
    allowed = rounding * (_norm(old.gradient) + 0.01 * largest)
    is_close = _norm(new.gradient - old.gradient) <= allowed
    overflowed = not np.isfinite(new.gradient).all() and not np.isfinite(old.gradient).all()
    return (is_close or overflowed) and not new.drifted and math.isclose(new.rate, old.rate)


def _cause(found: Trace, expected: Trace, number: int, name: str, contexts: int) -> str:
    new, old = found.at(name, number), expected.at(name, number)
    if not new or not old:
        return (
            f"It has {len(found.updates.get(name, ()))} updates in place of "
            f"{len(expected.updates.get(name, ()))}. One batch must be one update, whatever the "
            "number of contexts."
        )
    if new.drifted:
        return (
            "Its replicas differ after the update. The likely cause is ignore_stale_grad=True with "
            "an idle context, or a change to one context's gradients or weights."
        )
    if not math.isclose(new.rate, old.rate):
        return f"Its learning rate is {new.rate:g} in place of {old.rate:g}."
    size = _norm(old.gradient)
    ratio = float(np.vdot(new.gradient, old.gradient)) / size**2 if size else 0.0
    is_multiple = size and _norm(new.gradient - ratio * old.gradient) <= 1e-3 * abs(ratio) * size
    said = f"Its gradient is {'' if is_multiple else 'about '}{ratio:.3g} times as large. "
    if not is_multiple and abs(ratio - 1) < 0.3:
        said = f"Its gradient is off by {_norm(new.gradient - old.gradient) / (size or 1):.2%}. "
    return said + _likely(ratio, bool(is_multiple), contexts, found.has_batch_norm)


def _likely(ratio: float, is_multiple: bool, contexts: int, has_batch_norm: bool) -> str:
    if contexts == 1 and is_multiple:
        return (
            "The loops divide by different numbers, or clip differently. The port takes the mean "
            "over the real tokens, so look for a division by the rows or the padded length, in "
            "the loss or in trainer.step(n)."
        )
    if contexts == 1:
        return (
            "The loops see other rows or other losses. Look at the mask, at a mean over each row, "
            "and at accumulation, which must call allreduce_grads once for each update."
        )
    if has_batch_norm:
        return "BatchNorm sees only its micro-batch. Use LayerNorm, or TrainStep(shards=N)."
    if is_multiple and abs(ratio * contexts**0.5 - 1) < 0.01:
        return "A clip counts every replica in its norm. Use gluon_mp.clip_grad_global_norm."
    if is_multiple and abs(ratio * contexts - 1) < 0.01:
        return (
            "The loss or the step is divided by the number of contexts, or each micro-batch counts "
            "as one row. Pass one loss for each token, and call trainer.update(1)."
        )
    cause = (
        "The loss is likely divided by its micro-batch's rows or tokens. Remove that division: the "
        "rescaler divides by all real tokens of the update."
        if ratio > 1.3
        else "The loss is likely a mean or a sum over its micro-batch, or some rows reach no "
        "context, or each micro-batch is clipped alone."
    )
    if is_multiple:
        return cause
    return f"{cause} A loss that compares rows with each other needs TrainStep(forward=...)."


def _norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values.astype(float)))
