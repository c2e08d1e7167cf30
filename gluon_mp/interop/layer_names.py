"""What a weight is called here, in Transformers and in GluonNLP."""

from typing import NamedTuple


class Names(NamedTuple):
    """The two libraries' names are without the encoder's prefix."""

    ours: str
    transformers: str
    gluonnlp: str
    shape: tuple[int, ...]


def layer_names(ours: str, transformers: str, gluonnlp: str, size: tuple[int, ...]) -> list[Names]:
    """Of a dense layer, or with one axis of a LayerNorm."""
    weight, bias = ("gamma", "beta") if len(size) == 1 else ("weight", "bias")
    return [
        Names(f"{ours}.weight", f"{transformers}.weight", f"{gluonnlp}.{weight}", size),
        Names(f"{ours}.bias", f"{transformers}.bias", f"{gluonnlp}.{bias}", size[:1]),
    ]
