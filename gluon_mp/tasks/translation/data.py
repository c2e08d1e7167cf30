"""From the data flags to vocabularies, training ids on disk, and evaluation pairs."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import Workers
from gluon_mp.data.cache import cached_folder, digest
from gluon_mp.data.corpus import Corpus, Ids, cached_corpus, chunks
from gluon_mp.tasks.translation import datasets, demo
from gluon_mp.tasks.translation.flags import Flags
from gluon_mp.tasks.translation.parallel import Pair, ParallelText
from gluon_mp.tasks.translation.translator import vocabulary_file
from gluon_mp.tasks.translation.vocabulary import (
    Subwords,
    Vocabulary,
    Words,
    learn_subwords,
    learn_words,
    open_vocabulary,
    read_vocabulary,
)
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.settings import check_workers_agree


class Text(NamedTuple):
    train: ParallelText
    valid: list[Pair]
    test: list[Pair]
    vocabularies: list[bytes] | None  # Those that come with GluonNLP's data sets.


class Data(NamedTuple):
    source: Vocabulary
    target: Vocabulary
    train: Corpus
    valid: list[Pair]
    test: list[Pair]
    digests: dict[str, str]
    tokenised: bool


def prepare(flags: Flags, workers: Workers, folder: RunFolder) -> Data:
    text = _find_text(flags)
    digests = {"train": text.train.digest, "valid": digest(text.valid)}
    scoring = {"test_batch_size": flags.validation.test_batch_size}
    check_workers_agree(workers, scoring | {"data": digests | {"test": digest(text.test)}})
    source, target = (
        open_vocabulary(workers.broadcast(lambda s=side: _vocabulary(s, text, flags, folder)))  # type: ignore[misc]
        for side in (0, 1)
    )
    vocabularies = [hashlib.sha256(words.data).hexdigest() for words in (source, target)]
    limits = [max(limit, 0) or None for limit in (flags.data.src_max_len, flags.data.tgt_max_len)]
    cut = flags.model.recipe == "gluonnlp"
    train = cached_corpus(
        [text.train.digest, vocabularies, limits, cut],
        lambda counts: _tokenise(text.train, source, target, limits, cut, counts),
    )
    if not len(train.first.lengths):
        raise UserError(f"{text.train}: no pair is left to train on. {train.counts}")
    digests |= dict(zip(("src_vocab", "tgt_vocab"), vocabularies))
    tokenised = isinstance(target, Words) or text.vocabularies is not None
    return Data(source, target, train, text.valid, text.test, digests, tokenised)


def _find_text(flags: Flags) -> Text:
    data, languages = flags.data, flags.data.languages
    names: list[Path | None] = [data.train, data.valid, data.test]
    if data.is_demo:
        names, languages = [demo.demo_folder() / split for split in demo.SIZES], demo.LANGUAGES
    train, valid, test = (
        name and ParallelText.find(name, languages, data.encoding, data) for name in names
    )
    vocabularies = None
    if not train and (valid or test) and not data.dataset:
        if flags.run.max_updates != 0:
            raise UserError("Give --train too, or --max_updates 0 to evaluate --model_parameters.")
        train = valid = valid or test
    if not train:
        splits, vocabularies = datasets.fetch(data.dataset or "IWSLT2015", languages)
        train, valid, test = splits[0], valid or splits[1], test or splits[2]
    if valid:
        return Text(train, list(valid), list(test or []), vocabularies)
    train, held = train.hold_out(flags.update.seed)
    log.info(f"There is no --valid, so {len(held)} pairs of --train are held out.")
    return Text(train, held, list(test or []), vocabularies)


def _vocabulary(side: int, text: Text, all_flags: Flags, folder: RunFolder) -> bytes:
    flags = all_flags.data
    if path := (flags.src_vocab, flags.tgt_vocab)[side]:
        return read_vocabulary(path, flags.encoding).data
    # A resume keeps its own, as another SentencePiece version might learn other subwords.
    kind = Subwords if flags.subwords else Words
    if saved := folder.saved(vocabulary_file(("src", "tgt")[side], kind)):
        return saved
    if text.vocabularies and not flags.subwords and flags.min_freq == 1:
        return text.vocabularies[side]
    if all_flags.model.model_parameters:  # A new one of the same size would load, and be wrong.
        raise UserError("--model_parameters needs its --src_vocab and --tgt_vocab.")

    def build(cache: Path) -> None:
        log.info(f"Building the vocabulary of {text.train.languages[side]}.")
        if not any(map(all, text.train)):
            raise UserError(f"{text.train}: no pair is left to train on; all have a blank side.")
        lines = (pair[side] for pair in text.train if all(pair))
        learnt = (
            learn_subwords(lines, flags.subwords)
            if flags.subwords
            else learn_words(lines, flags.min_freq)
        )
        (cache / "vocabulary").write_bytes(learnt)

    key = [text.train.digest, side, flags.subwords, flags.min_freq]
    return (cached_folder("vocabularies", key, build) / "vocabulary").read_bytes()


def _tokenise(
    text: ParallelText,
    source: Vocabulary,
    target: Vocabulary,
    limits: list[int | None],
    cut: bool,
    counts: Counter[str],
) -> Iterator[tuple[Ids, Ids]]:
    for pairs in chunks(text):
        sources, targets = [], []
        encoded = (words.encode(list(lines)) for words, lines in zip((source, target), zip(*pairs)))
        for source_ids, target_ids in zip(*encoded):
            kept_source, kept_target = source_ids[: limits[0]], target_ids[: limits[1]]
            if not source_ids or not target_ids:
                counts["Pairs left out, with a blank side"] += 1
                continue
            if len(kept_source) < len(source_ids) or len(kept_target) < len(target_ids):
                counts[
                    f"Pairs {'cut' if cut else 'left out'}, over --src_max_len or --tgt_max_len"
                ] += 1
                if not cut:
                    continue
            sources.append([*kept_source, source.eos])
            targets.append([target.bos, *kept_target, target.eos])
        yield sources, targets
