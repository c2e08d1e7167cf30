"""From the data flags to vocabularies, training ids on disk, and evaluation pairs."""

import json
from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import Workers
from gluon_mp.data.account import Account, Fate
from gluon_mp.data.cache import cached_folder, digest
from gluon_mp.data.corpus import Corpus, Ids, cached_corpus, chunks
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.translation import datasets, demo
from gluon_mp.tasks.translation.flags import DataFlags, TranslationFlags
from gluon_mp.tasks.translation.languages import target_tags
from gluon_mp.tasks.translation.matches import Matches, corpus_names
from gluon_mp.tasks.translation.parallel import Corpora, Pair, ParallelText
from gluon_mp.tasks.translation.start import StartingModel
from gluon_mp.tasks.translation.survey import survey
from gluon_mp.tasks.translation.text_form import TextForm
from gluon_mp.tasks.translation.unknown import count_unknown
from gluon_mp.tasks.translation.vocabulary import Subwords, Vocabulary, Words, checksum_of
from gluon_mp.tasks.translation.vocabulary_choice import choose_vocabularies
from gluon_mp.training.run_folder import RunFolder
from gluon_mp.training.splits import Reader, SplitRule, Splits, read_splits

_HELD_OUT = 1000
_RAISE_LIMITS = "Raise --src_max_len and --tgt_max_len, or split the texts into sentences."
_BLANK = Fate("pairs", "have a blank side, and are left out", "Check --train.", 0.05, is_loss=True)
_STAND_IN = Path()  # For --train, in a run that only scores its starting model.


class Data(NamedTuple):
    source: Vocabulary
    target: Vocabulary
    train: Corpus
    splits: Splits
    tokenised: bool
    form: TextForm
    report: list[str]


class PairReader(Reader):
    unit, test_file, scores_repeats = "source sentence", "best_test_out.txt", False
    fewest_held = 0  # These models train until they overfit, so the last one is not the best.

    def __init__(self, data: DataFlags, found: dict[Path, ParallelText]) -> None:
        """`found` has the texts of a data set, by the names that stand for them."""
        self._data, self._found = data, found

    def files(self, path: Path) -> list[Path]:
        return [path] if path in self._found else corpus_names(path, self._data.languages)

    def joined(self, parts: list[Any], pattern: Path) -> Matches | list[Pair]:
        if isinstance(parts[0], list):
            return super().joined(parts, pattern)
        return Matches((pattern,), self._data.languages, self._data.encoding, parts=tuple(parts))

    def training(self, path: Path) -> ParallelText:
        data = self._data
        return self._found.get(path) or ParallelText.find(path, data.languages, data.encoding, data)

    def scored(self, path: Path, is_test: bool) -> list[Pair]:
        return list(self.training(path))

    def keys(self, rows: ParallelText) -> Iterator[str]:
        return (source for source, _ in rows)

    def digest(self, rows: ParallelText | list[Pair]) -> str:
        return digest(rows) if isinstance(rows, list) else rows.digest

    def draw(self, firsts: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return random.choice(firsts, max(1, min(_HELD_OUT, len(firsts) // 20)), replace=False)

    def overlap(self, train: list[ParallelText], scored: list[list[Pair]]) -> list[tuple[int, int]]:
        """It is cached, as it takes a pass over the corpus."""
        count = super().overlap

        def build(folder: Path) -> None:
            (folder / "counts.json").write_text(json.dumps(count(train, scored)))

        key = [[(text.digest, text.languages) for text in train], digest(scored)]
        return json.loads((cached_folder("overlaps", key, build) / "counts.json").read_text())

    def without(self, rows: ParallelText, numbers: set[int]) -> ParallelText:
        return replace(rows, without=frozenset(numbers))


def prepare(
    flags: TranslationFlags,
    start: StartingModel | None,
    workers: Workers,
    folder: RunFolder,
    cut: bool,
) -> Data:
    """Long training pairs are `cut`, or else left out."""
    data, found, offered = _find_text(flags)
    splits = read_splits(PairReader(data, found), data, SplitRule.of(flags, folder.resumed()))
    text = Corpora(splits.train)
    surveys = list(map(survey, splits.train))
    trains = data.train != (_STAND_IN,)
    characters = [{c for each in surveys if trains for c in each.characters[s]} for s in (0, 1)]
    forms, resumed = [each.form for each in surveys], folder.resumed()
    form = TextForm(
        sentences=any(each.sentences for each in forms),
        pieces=any(each.pieces for each in forms),
        sentencepiece=any(each.sentencepiece for each in forms),
        letterless=any(each.letterless for each in forms),
    )
    source, target = choose_vocabularies(
        flags, text, form, offered, start, characters, workers, folder
    )
    in_words = isinstance(target, Words) or offered is not None
    if resumed:  # Or its scores could not be compared with the best so far.
        form = TextForm(**resumed["model"]["form"])
    else:
        form = replace(form, sentences=form.sentences and not in_words, tag=_tag(source, text))
    limits = [max(limit, 0) or None for limit in (data.src_max_len, data.tgt_max_len)]
    train = cached_corpus(
        [text.digest, checksum_of(source), checksum_of(target), limits, cut, astuple(form)],
        splits.train,
        lambda part, account: _tokenise(part, source, target, form, limits, cut, account),
    )
    if trains:
        splits.account.add(train.account)
    if not len(train.first.lengths):
        train.account.refuse_if_mostly_lost(str(text))
    tokenised = in_words and not form.sentencepiece  # Joined, that is raw text again.
    report = [line for each in surveys if trains for line in each.report]
    return Data(source, target, train, splits, tokenised, form, report)


def _tag(source: Vocabulary, text: Corpora) -> str:
    """For the sources that have none, if the model has several target languages."""
    if not isinstance(source, Subwords) or len(source.tags) < 2:
        return ""
    language = text.languages[1]
    found = target_tags(language, source.tags)
    tag = found[0] if len(found) == 1 else ""
    untagged = sum(not source.tag_of(line) for line, _ in text)
    if untagged and tag:
        log.info(f"Sources with no tag get {tag}, as --tgt_lang is {language}.")
    elif untagged:
        log.warning(
            f"{text}: {untagged:,} sources do not begin with a target language's tag, and "
            f"--tgt_lang {language} names {'several' if found else 'none'} of the model's. Name "
            f"one, or begin each source with one: {excerpt(' '.join(found or source.tags))}"
        )
    return tag


def _find_text(flags: TranslationFlags) -> tuple[DataFlags, dict, list[bytes] | None]:
    """The flags with a name for each split, a data set's texts by those, and its vocabularies."""
    data = flags.data
    if data.is_demo:
        train, valid, test = (demo.demo_folder() / split for split in demo.SIZES)
        data = replace(data, src_lang=demo.LANGUAGES[0], tgt_lang=demo.LANGUAGES[1])
        return replace(data, train=(train,), valid=(valid,), test=test), {}, None
    if data.train:
        return data, {}, None
    if not data.dataset and (scored := data.valid or data.test and (data.test,)):
        if flags.run.max_updates != 0:
            raise UserError("Give --train too, or --max_updates 0 to evaluate --model_parameters.")
        stand_in = PairReader(data, {}).training(corpus_names(scored[0], data.languages)[0])
        return replace(data, train=(_STAND_IN,), valid=scored), {_STAND_IN: stand_in}, None
    texts, vocabularies = datasets.fetch(data.dataset or "IWSLT2015", data.languages)
    train, valid, test = found = {text.paths[0]: text for text in texts}
    data = replace(data, dataset=None, src_lang=data.languages[0], tgt_lang=data.languages[1])
    data = replace(data, train=(train,), valid=data.valid or (valid,), test=data.test or test)
    return data, found, vocabularies


def _tokenise(
    text: ParallelText,
    source: Vocabulary,
    target: Vocabulary,
    form: TextForm,
    limits: list[int | None],
    cut: bool,
    account: Account,
) -> Iterator[tuple[Ids, Ids]]:
    fate = "cut" if cut else "left out"
    long = Fate("pairs", f"are too long, and are {fate}", _RAISE_LIMITS, 0.05, is_loss=True)
    for pairs in chunks(text):
        sources, targets = [], []
        encoded = list(map(form.encode, (source, target), zip(*pairs), (True, False)))
        for side, words in enumerate((source, target)):
            count_unknown(side, words, encoded[side], account)
        for source_ids, target_ids in zip(*encoded):
            kept_source, kept_target = source_ids[: limits[0]], target_ids[: limits[1]]
            is_blank = not source_ids or not target_ids
            is_long = len(kept_source) < len(source_ids) or len(kept_target) < len(target_ids)
            account.count(_BLANK, is_blank, of=1)
            account.count(long, is_long and not is_blank, of=1)
            if is_blank or is_long and not cut:
                continue
            sources.append([*kept_source, source.eos])
            targets.append([target.bos, *kept_target, target.eos])
        yield sources, targets
