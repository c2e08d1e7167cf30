"""What a config.json of Transformers says about a model."""

from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.interop.heads import (
    MASKED_LM,
    MULTI_LABEL,
    REGRESSION,
    SINGLE_LABEL,
    SPANS,
    TAGS,
    Head,
)
from gluon_mp.models.bert import Architecture, Dropout

Config = dict[str, Any]
# Each model_type's family, and how its classes' names begin.
_TYPES = {
    "bert": ("bert", "Bert"),
    "roberta": ("roberta", "Roberta"),
    "xlm-roberta": ("roberta", "XLMRoberta"),
    "distilbert": ("distilbert", "DistilBert"),
    "mpnet": ("mpnet", "MPNet"),
}
_SUPPORTED = {
    "model_type": tuple(_TYPES),
    "hidden_act": ("gelu",),
    "activation": ("gelu",),
    "position_embedding_type": ("absolute",),
    "relative_attention_num_buckets": (32,),
    "is_decoder": (False,),
    "is_causal": (False,),
}
_RATES = "hidden_dropout_prob attention_probs_dropout_prob classifier_dropout dropout"
_RATES += " attention_dropout qa_dropout seq_classif_dropout"
_KINDS: dict[str, tuple[Any, str]] = {
    "id2label": (dict, 'an object, such as {"0": "no", "1": "yes"},'),
    "architectures": (list, "a list of names"),
    **dict.fromkeys(["layer_norm_eps", *_RATES.split()], (int | float, "a number")),
}
_MOST_LAYERS = 200  # Far beyond any published model. Only listing their weights would fill memory.
_DISTILBERT_KEYS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
}
_OF_THE_OLD_MODEL = {"_name_or_path", "transformers_version", "torch_dtype", "problem_type"}
_OF_THE_OLD_MODEL |= {"_num_labels", "num_labels", "id2label", "label2id"}
_OF_THE_OLD_MODEL |= {"sentence_transformers", "sbert_ce_default_activation_function"}


def checked(config: Config, source: object) -> Config:
    """Refuses a model that computes something else than ours do."""
    config = config | {"model_type": config.get("model_type", "bert")}  # The first had none.
    for key, values in _SUPPORTED.items():
        if config.get(key, values[0]) not in values:
            raise UserError(
                f"{source} has the {key} {config[key]}, where gluon_mp supports only "
                f"{', '.join(map(str, values))}."
            )
    for key, kind in _KINDS.items():
        if config.get(key) is not None and not isinstance(config[key], kind[0]):
            raise UserError(f"{source} needs {kind[1]} as {key}.")
    if not all(isinstance(name, str) for name in config.get("architectures") or []):
        raise UserError(f"{source} needs a list of names as architectures.")
    return config


def architecture(config: Config) -> Architecture:
    family, _ = _TYPES[config["model_type"]]

    def size(key: str, default: int | None = None, least: int = 1) -> int:
        key = _DISTILBERT_KEYS.get(key, key) if family == "distilbert" else key
        value = default if config.get(key) is None else config[key]
        if not isinstance(value, int) or value < least:
            raise UserError(f"The model's config.json needs a whole number as {key}, not {value}.")
        return value

    shape = Architecture(
        family=family,
        words=size("vocab_size"),
        positions=size("max_position_embeddings"),
        token_types=0 if family in ("distilbert", "mpnet") else size("type_vocab_size", 2),
        units=size("hidden_size"),
        hidden_units=size("intermediate_size"),
        layers=size("num_hidden_layers"),
        heads=size("num_attention_heads"),
        epsilon=config.get("layer_norm_eps", 1e-12),
        pad_id=1 if family == "mpnet" else size("pad_token_id", int(family == "roberta"), least=0),
    )
    if shape.layers > _MOST_LAYERS:
        raise UserError(
            f"The model's config.json has {shape.layers:,} layers, and the limit is {_MOST_LAYERS}."
        )
    if shape.units % shape.heads:
        raise UserError(
            f"The model's config.json has {shape.units} units, which {shape.heads} attention "
            "heads do not divide."
        )
    return shape


def resized(config: Config, layers: int, units: int, heads: int) -> Config:
    sizes = {"hidden_size": units, "intermediate_size": 4 * units}
    return with_sizes(config, **sizes, num_hidden_layers=layers, num_attention_heads=heads)


def with_sizes(config: Config, **sizes: int) -> Config:
    """They have BERT's keys."""
    names = _DISTILBERT_KEYS if config["model_type"] == "distilbert" else {}
    return config | {names.get(key, key): size for key, size in sizes.items()}


def dropout(config: Config, head: Head, rate: float | None = None) -> Dropout:
    """The config's rates, or `rate` wherever the model has dropout."""

    def of(key: str, default: float = 0.1) -> float:
        stated = default if config.get(key) is None else config[key]
        return stated if rate is None else rate

    if config["model_type"] == "distilbert":
        last = of(*head.distilbert_dropout) if head.distilbert_dropout else 0.0
        return Dropout(of("dropout"), of("attention_dropout"), last)
    hidden = of("hidden_dropout_prob")
    last = of(head.dropout, hidden) if head.dropout else 0.0
    return Dropout(hidden, of("attention_probs_dropout_prob"), last)


def find_head(
    config: Config, shapes: dict[str, tuple[int, ...]]
) -> tuple[Head | None, list[str] | None]:
    """The head that a model was saved with, and its labels. `shapes` are of its weights.

    Three kinds of head share the name `classifier`, so the class that wrote the file decides.
    """
    written_by = " ".join(config.get("architectures") or [])
    last = shapes.get("classifier.out_proj.bias") or shapes.get("classifier.bias")
    if f"{SPANS.transformers_layer}.bias" in shapes:
        return SPANS, None
    if not last:
        inner = ("cls.predictions.transform.dense", "lm_head.dense", "vocab_transform")
        masked = any(f"{name}.bias" in shapes for name in inner)
        return MASKED_LM if masked and config.get("tie_word_embeddings", True) else None, None
    named = config.get("id2label") or {}
    labels = [str(named.get(str(index), f"LABEL_{index}")) for index in range(last[0])]
    if TAGS.transformers_class in written_by:
        return TAGS, labels
    if SINGLE_LABEL.transformers_class not in written_by:
        return None, None
    if config.get("problem_type") == MULTI_LABEL.problem_type:
        return MULTI_LABEL, labels
    if len(labels) == 1:
        return REGRESSION, None
    if config.get("problem_type") == REGRESSION.problem_type:  # Of several scores.
        return None, None
    return SINGLE_LABEL, labels


def with_head(
    config: Config, head: Head, classes: list[str] | None, own: dict[str, Any] | None = None
) -> Config:
    """The config from which Transformers builds the same model."""
    config = {key: value for key, value in config.items() if key not in _OF_THE_OLD_MODEL}
    _, prefix = _TYPES[config["model_type"]]
    config["architectures"] = [prefix + head.transformers_class]
    config["dtype"] = "float32"
    return config | head.transformers_config(classes, own or {})
