"""The README of an export: what to install, and a program that runs the model."""

from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.interop.embedding_head import EMBEDDING

_NEEDS = {
    "transformers": "'transformers>=5,<6' torch",
    "sentence-transformers": "'sentence-transformers>=5,<7'",
    "gluonnlp": "mxnet==1.9.1 gluonnlp==0.10.0 numpy==1.23.5 'tokenizers>=0.20,<1'",
    "onnx": "'onnxruntime>=1.17,<2' 'tokenizers>=0.20,<2'",
    "mxnet": "mxnet==1.9.1 numpy==1.23.5 'tokenizers>=0.20,<2'",
}
_TOKENIZING = """from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file("tokenizer.json")  # It truncates and pads.
if hasattr(tokenizer, "compile"):  # From version 1.0 on.
    tokenizer = tokenizer.compile()"""
_PROGRAMS = {
    "transformers": """import transformers

tokenizer = transformers.AutoTokenizer.from_pretrained(".")
model = transformers.{auto_class}.from_pretrained(".")


def outputs(texts):
    return model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt"))""",
    "sentence-transformers": """from sentence_transformers import SentenceTransformer

outputs = SentenceTransformer(".").encode""",
    "onnx": f"""import onnxruntime
{_TOKENIZING}
session = onnxruntime.InferenceSession("model.onnx")


def outputs(texts):
    rows = tokenizer.encode_batch(texts)
    inputs = dict(
        input_ids=[row.ids for row in rows],
        attention_mask=[row.attention_mask for row in rows],
        token_type_ids=[row.type_ids for row in rows],
    )
    return session.run(None, inputs)[0]""",
    "mxnet": f"""import mxnet as mx
{_TOKENIZING}
inputs = ["data0", "data1", "data2"]
net = mx.gluon.SymbolBlock.imports("model-symbol.json", inputs, "model-0000.params")


def outputs(texts):
    rows = [(x.ids, x.type_ids, sum(x.attention_mask)) for x in tokenizer.encode_batch(texts)]
    return net(*map(mx.nd.array, zip(*rows))).asnumpy()""",
}


def install_note(form: str) -> str:
    python = ", on Python 3.11 or older" * ("mxnet" in _NEEDS[form])
    return f"It needs these packages{python}:\n\n```sh\npip install {_NEEDS[form]}\n```\n\n"


def readme(config: ModelConfig, form: str) -> str:
    """GluonNLP's, whose program depends on the model, is `gluonnlp_readme`."""
    if form == "transformers" and config.head is EMBEDDING:  # Transformers alone would not pool.
        form = "sentence-transformers"
    auto_class = f"AutoModel{config.head.transformers_class}"
    labels = " The labels are `id2label` in `config.json`." * bool(config.classes)
    rows = "texts" if config.head is EMBEDDING else "texts or of pairs"
    return (
        f"# A model that gives {config.head.purpose}\n\n{install_note(form)}"
        "Run this in this folder.\n\n"
        f"```python\n{_PROGRAMS[form].format(auto_class=auto_class)}\n```\n\n"
        f"`outputs` takes a list of {rows}, and gives {config.head.result}{labels}\n"
    )
