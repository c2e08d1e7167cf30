"""From the data flags to vocabularies, training ids on disk, and evaluation pairs."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import Workers
from gluon_mp.data.cache import digest
from gluon_mp.data.corpus import Corpus, Ids, cached_corpus, chunks
from gluon_mp.tasks.translation import datasets, demo
from gluon_mp.tasks.translation.flags import TranslationFlags
from gluon_mp.tasks.translation.parallel import Pair, ParallelText
from gluon_mp.tasks.translation.vocabulary import Vocabulary, Words, checksum_of
from gluon_mp.tasks.translation.vocabulary_choice import choose_vocabularies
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
    languages: tuple[str, str]
    first_example: list[str]


def prepare(
    flags: TranslationFlags, workers: Workers, folder: RunFolder, cut: bool = False
) -> Data:
    """Long training pairs are `cut`, or else left out."""
    text = _find_text(flags)
    digests = {"train": text.train.digest, "valid": digest(text.valid)}
    scoring = {"test_batch_size": flags.validation.test_batch_size}
    check_workers_agree(workers, scoring | {"data": digests | {"test": digest(text.test)}})
    source, target = choose_vocabularies(flags, text.train, text.vocabularies, workers, folder)
    vocabularies = [checksum_of(source), checksum_of(target)]
    limits = [max(limit, 0) or None for limit in (flags.data.src_max_len, flags.data.tgt_max_len)]
    train = cached_corpus(
        [text.train.digest, vocabularies, limits, cut],
        lambda counts: _tokenise(text.train, source, target, limits, cut, counts),
    )
    if not len(train.first.lengths):
        raise UserError(f"{text.train}: no pair is left to train on. {train.counts}")
    digests |= dict(zip(("src_vocab", "tgt_vocab"), vocabularies))
    tokenised = isinstance(target, Words) or text.vocabularies is not None
    about = tokenised, text.train.languages, text.train.first_example()
    return Data(source, target, train, text.valid, text.test, digests, *about)


def _find_text(flags: TranslationFlags) -> Text:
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
