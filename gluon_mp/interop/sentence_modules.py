"""The files that sentence-transformers keeps beside a model: its modules, prompts and length."""

import json
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, normalizers

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop.hub import WEIGHTS_FILE, Pretrained
from gluon_mp.models.embedder import POOLING_MODES, Pooling
from gluon_mp.models.weights import check_shapes

MODULES_FILE, _ENCODER_FILE = "modules.json", "sentence_bert_config.json"
_MODEL_FILE = "config_sentence_transformers.json"
# Each mode's key in the older files, in the order in which several are concatenated.
_MODE_KEYS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATIONS = {
    None: "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
}
_VECTOR = "sentence_embedding"
# What a dense layer must have, if it has these keys.
_PLAIN_DENSE = {"use_residual": False, "module_input_name": _VECTOR, "module_output_name": _VECTOR}


class Modules(NamedTuple):
    """What an embedding model is besides its encoder. The defaults are for a bare encoder."""

    pooling: Pooling = Pooling()
    prompts: dict[str, str] = {}  # noqa: RUF012
    default_prompt_name: str | None = None
    similarity_fn_name: str = "cosine"
    do_lower_case: bool = False

    @classmethod
    def of(cls, own: dict[str, Any]) -> "Modules":
        known = {key: own[key] for key in cls._fields if key in own}
        return cls(**known)._replace(pooling=Pooling(**own.get("pooling", {})))

    def record(self) -> dict[str, Any]:
        return self._asdict() | {"pooling": self.pooling._asdict()}

    def prompt(self, *names: str) -> str:
        """The first of these that the model has, or else its default."""
        wanted = [*names, self.default_prompt_name or ""]
        return next(filter(None, map(self.prompts.get, wanted)), "")


class SavedModules(NamedTuple):
    modules: Modules
    weights: Tensors  # Of the dense layers, under our names.
    max_len: int | None


def read_modules(model: Pretrained, units: int) -> SavedModules | None:
    """None for a model that pools nothing. A wrong vector looks right, so no file may be missed."""
    entries = _entries(model)
    kinds = [kind for kind, _ in entries]
    if not set(kinds) - {"Transformer"}:
        return None
    expected = ["Transformer", "Pooling", *["Dense"] * kinds.count("Dense"), "Normalize"]
    for (kind, folder), wanted in zip(entries, [*expected, *[""] * len(entries)]):
        if kind != wanted or kind == "Transformer" and folder:
            raise UserError(
                f"{model.name} has the module {kind} in {folder or 'its folder'}, which gluon_mp "
                "lacks there. It computes a Transformer, then Pooling, any Dense, and Normalize."
            )
    encoder, settings = model.json(_ENCODER_FILE), model.json(_MODEL_FILE)
    model.refuse_unreached(_ENCODER_FILE, _MODEL_FILE)
    _require(model, "Transformer", encoder, {"transformer_task": "feature-extraction"})
    pooling = _read_pooling(model, entries[1][1])
    weights: Tensors = {}
    for folder in (folder for kind, folder in entries if kind == "Dense"):
        layer, own = _read_dense(model, folder, pooling.sizes(units)[-1])
        weights |= {f"dense.{len(pooling.dense)}.{name}": array for name, array in own.items()}
        pooling = pooling._replace(dense=[*pooling.dense, layer])
    modules = Modules(
        pooling._replace(normalize="Normalize" in kinds, truncate_dim=settings.get("truncate_dim")),
        settings.get("prompts") or {},
        settings.get("default_prompt_name"),
        settings.get("similarity_fn_name") or "cosine",
        bool(encoder.get("do_lower_case")),
    )
    return SavedModules(modules, weights, encoder.get("max_seq_length"))


def _entries(model: Pretrained) -> list[tuple[str, str]]:
    """Each module's class, without the package that it was in at the time, and its folder."""
    path = model.find(MODULES_FILE)
    model.refuse_unreached(MODULES_FILE)
    try:
        listed = json.loads(path.read_bytes()) if path else []
        return [(entry["type"].rpartition(".")[2], entry["path"]) for entry in listed]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path} is not a list of modules, each with a type and path.") from error


def _config(model: Pretrained, folder: str) -> dict[str, Any]:
    model.need(f"{folder}/config.json")
    return model.json(f"{folder}/config.json")


def _require(model: Pretrained, kind: str, config: dict[str, Any], usual: dict[str, Any]) -> None:
    for key, value in usual.items():
        if config.get(key) not in (None, value):
            raise UserError(
                f"The {kind} module of {model.name} has the {key} {config[key]}, where gluon_mp "
                f"supports only {value}."
            )


def _read_pooling(model: Pretrained, folder: str) -> Pooling:
    config = _config(model, folder)
    older = [mode for mode, key in _MODE_KEYS.items() if config.get(key)]
    stated = config.get("pooling_mode") or older or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    if lacking := [mode for mode in modes if mode not in POOLING_MODES]:
        raise UserError(
            f"{model.name} has the pooling {lacking[0]}, where gluon_mp supports only "
            f"{', '.join(POOLING_MODES)}."
        )
    return Pooling(config.get("include_prompt", True), modes)


def _read_dense(
    model: Pretrained, folder: str, inputs: int
) -> tuple[tuple[int, str | None], Tensors]:
    config = _config(model, folder)
    _require(model, "Dense", config, _PLAIN_DENSE)
    known = {path.rpartition(".")[2]: name for name, path in _ACTIVATIONS.items()}
    named = config.get("activation_function", "Tanh").rpartition(".")[2]
    if named not in known:
        raise UserError(
            f"The Dense module of {model.name} has the activation {named}, where gluon_mp "
            f"supports only {', '.join(known)}."
        )
    outputs = config.get("out_features", 0)
    saved = {"linear.bias": np.zeros(outputs, np.float32)} | model.weights(f"{folder}/")
    shapes = {"linear.weight": (outputs, inputs), "linear.bias": (outputs,)}
    check_shapes(saved, shapes, f"{folder} of {model.name}")
    return (outputs, known[named]), {name.removeprefix("linear."): saved[name] for name in shapes}


def lower_cased(definition: str) -> str:
    """The text of a tokenizer.json, for a model with `do_lower_case`."""
    tokenizer = Tokenizer.from_str(definition)
    steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer.to_str()


def module_files(saved: SavedModules, units: int) -> dict[str, bytes]:
    """By their paths. They have the older names and keys, which every release reads."""
    modules, weights, max_len = saved
    pooling = modules.pooling
    config: dict[str, Any] = {"word_embedding_dimension": units}
    if list(pooling.modes) == [mode for mode in POOLING_MODES if mode in pooling.modes]:
        config |= {_MODE_KEYS[mode]: mode in pooling.modes for mode in POOLING_MODES}
    else:
        config["pooling_mode"] = pooling.modes
    settings = {key: getattr(modules, key) for key in Modules._fields if key.endswith("_name")}
    configs: dict[str, Any] = {
        _ENCODER_FILE: {"max_seq_length": max_len, "do_lower_case": modules.do_lower_case},
        _MODEL_FILE: settings | {"prompts": modules.prompts, "truncate_dim": pooling.truncate_dim},
        "1_Pooling/config.json": config | {"include_prompt": pooling.include_prompt},
    }
    kinds, files = ["Transformer", "Pooling"], {}
    for at, (inputs, (outputs, activation)) in enumerate(zip(pooling.sizes(units), pooling.dense)):
        folder = f"{len(kinds)}_Dense"
        configs[f"{folder}/config.json"] = {
            "in_features": inputs,
            "out_features": outputs,
            "bias": True,
            "activation_function": _ACTIVATIONS[activation],
        }
        own = {f"linear.{part}": weights[f"dense.{at}.{part}"] for part in ("weight", "bias")}
        files[f"{folder}/{WEIGHTS_FILE}"] = safetensors.numpy.save(own, {"format": "pt"})
        kinds.append("Dense")
    if pooling.normalize:
        kinds.append("Normalize")
    configs[MODULES_FILE] = [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{kind}" if at else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for at, kind in enumerate(kinds)
    ]
    return files | {name: json.dumps(one, indent=1).encode() for name, one in configs.items()}


def stated_activation(model: Pretrained, config: dict[str, Any]) -> str | None:
    """The class that a cross-encoder's score goes through, if its files name one."""
    has_own = model.find(MODULES_FILE)
    return (
        (model.json(_MODEL_FILE).get("activation_fn") if has_own else None)
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
