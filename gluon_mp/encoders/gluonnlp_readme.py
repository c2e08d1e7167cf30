"""The README of an export for GluonNLP: the lines that load it."""

import tokenizers

from gluon_mp.base.console import log
from gluon_mp.encoders.export_readme import install_note
from gluon_mp.encoders.model_config import ModelConfig
from gluon_mp.interop.bert_params import GLUONNLP_FILE
from gluon_mp.interop.gluonnlp_vocabulary import VOCABULARY_FILE
from gluon_mp.interop.tokenizer_files import TOKENIZER_FILE, has_token_types


def gluonnlp_readme(config: ModelConfig, tokenizer: tokenizers.Tokenizer) -> str:
    kind = "Vocab" if config.shape.family == "roberta" else "vocab.BERTVocab"
    (network, logits), (making, using) = _network(config), _tokenizing(config, tokenizer)
    lines = [
        "import gluonnlp as nlp",
        "import mxnet as mx",
        *(["import tokenizers"] if TOKENIZER_FILE in making else []),
        "",
        f'with open("{VOCABULARY_FILE}", encoding="utf-8") as file:',
        f"    vocab = nlp.{kind}.from_json(file.read())",
        making,
        *network,
        f'net.load_parameters("{GLUONNLP_FILE}")',
        *([f"labels = {config.classes!a}"] if config.classes else []),
        "",
        "",
        "def logits(*texts):",
        *(f"    {line}" for line in using),
        "    ids, types, lengths = (mx.nd.array([part]) for part in (ids, types, len(ids)))",
        *(f"    {line}" for line in logits),
    ]
    code = "\n".join(lines)
    return (
        f"# A model for GluonNLP 0.10\n\n{install_note('gluonnlp')}"
        f"Run this in this folder. Use its `{VOCABULARY_FILE}`: GluonNLP's own may give "
        f"the tokens other ids.\n\n```python\n{code}\n```\n\n"
        f"`logits` takes a text or a pair, and gives {config.head.result}\n"
    )


def _network(config: ModelConfig) -> tuple[list[str], list[str]]:
    """The lines that build `net`, and those that call it."""
    shape = config.shape
    units, is_bert = shape.units, shape.family == "bert"
    inputs = "ids, types, lengths" if is_bert else "ids, lengths"
    code = config.head.gluonnlp_code(shape, config.outputs, config.own, inputs)
    lines = [
        "encoder = nlp.model.BERTEncoder(",
        f"    num_layers={shape.layers}, units={units}, hidden_size={shape.hidden_units}, "
        f"num_heads={shape.heads}, max_length={shape.room}, layer_norm_eps={shape.epsilon:g}",
        ")",
        f"bert = nlp.model.{'BERTModel' if is_bert else 'RoBERTaModel'}(",
        f"    encoder, len(vocab), {shape.token_types}, {units}, {units}, "
        f"use_pooler={code.pooler}, use_decoder={code.decoder}, "
        f"use_classifier={code.next_sentence}"
        if is_bert
        else f"    encoder, len(vocab), {units}, {units}, use_decoder={code.decoder}",
        ")",
    ]
    return lines + code.build, code.call


def _tokenizing(config: ModelConfig, tokenizer: tokenizers.Tokenizer) -> tuple[str, list[str]]:
    """With GluonNLP's own tokenizer, if that gives the ids that the model was trained on."""
    added = [token for token in tokenizer.get_added_tokens_decoder().values() if not token.special]
    is_word_piece = isinstance(tokenizer.model, tokenizers.models.WordPiece) and not added
    spelling = is_word_piece and tokenizer.normalizer and tokenizer.normalizer.normalize_str("É")
    has_its_types = has_token_types(tokenizer) or not config.shape.token_types
    if spelling in ("e", "E") and config.shape.family != "roberta" and has_its_types:
        return f"tokenizer = nlp.data.BERTTokenizer(vocab, lower={spelling == 'e'})", [
            "transform = nlp.data.BERTSentenceTransform(",
            f"    tokenizer, {config.max_len}, pad=False, pair=len(texts) == 2",
            ")",
            "ids, _, types = transform(texts)",
        ]
    log.warning(
        "GluonNLP's tokenizers give some texts other ids than this model's does, as when they "
        f"strip accents. The export's README.md shows how to use its {TOKENIZER_FILE}."
    )
    return f'tokenizer = tokenizers.Tokenizer.from_file("{TOKENIZER_FILE}")', [
        "row = tokenizer.encode(*texts)",
        "ids, types = row.ids, row.type_ids",
    ]
