"""On CPUs, MXNet lets an operator mix contexts. On GPUs that fails, so here it does too."""

import sys

from mxnet.ndarray import NDArray, register

_COPIES = {"_copyto"}


class MixedContexts(AssertionError):
    pass


def _check(name, *groups):
    arrays = [
        a for group in groups for a in (group if isinstance(group, list | tuple) else [group])
    ]
    found = {array.context for array in arrays if isinstance(array, NDArray)}
    if len(found) > 1:
        raise MixedContexts(f"{name} mixes {sorted(map(str, found))}")


def enforce(monkeypatch):
    """Hybridized blocks need no patch: MXNet checks their inputs itself."""
    invoke, backward = register._imperative_invoke, NDArray.backward

    def checked_invoke(handle, inputs, keys, values, out, *rest):
        name = sys._getframe(1).f_code.co_name
        if name not in _COPIES:
            _check(name, inputs, out)
        return invoke(handle, inputs, keys, values, out, *rest)

    def checked_backward(self, out_grad=None, *args, **kwargs):
        _check("backward", self, out_grad)
        return backward(self, out_grad, *args, **kwargs)

    monkeypatch.setattr(register, "_imperative_invoke", checked_invoke)
    monkeypatch.setattr(NDArray, "backward", checked_backward)
