"""A run's two vocabularies: its own on a resume, a starting model's, given ones, or new ones."""

import functools
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.comm.workers import Workers
from gluon_mp.data.cache import cached_folder
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.translation.extension import extended
from gluon_mp.tasks.translation.flags import DataFlags, TranslationFlags
from gluon_mp.tasks.translation.parallel import Corpora
from gluon_mp.tasks.translation.start import StartingModel
from gluon_mp.tasks.translation.stored import StoredModel
from gluon_mp.tasks.translation.text_form import TextForm
from gluon_mp.tasks.translation.vocabulary import (
    Subwords,
    Vocabulary,
    learn_subwords,
    learn_words,
    open_vocabulary,
    read_vocabulary,
)
from gluon_mp.training.run_folder import RunFolder

_FLAGS = ("--src_vocab", "--tgt_vocab")
_PAIRS_TRIED = 500
_CLEARLY = 1.25  # How much longer a text must be in its own vocabulary than in the other one.


def choose_vocabularies(
    flags: TranslationFlags,
    text: Corpora,
    form: TextForm,
    offered: list[bytes] | None,  # By a data set.
    start: StartingModel | None,
    characters: list[set[str]],  # That each side must have.
    workers: Workers,
    folder: RunFolder,
) -> tuple[Vocabulary, Vocabulary]:
    """The first worker's, on every worker."""

    @functools.cache
    def chosen() -> list[Vocabulary]:
        if folder.resumed():  # Another version, ours or SentencePiece's, might learn others.
            own = map(StoredModel(folder.path).vocabulary, (0, 1))
            paths = {"src_vocab": flags.data.src_vocab, "tgt_vocab": flags.data.tgt_vocab}
            gone: Any = {flag: None for flag, path in paths.items() if path and not path.exists()}
            return list(map(_own_unless_changed, own, _given(replace(flags.data, **gone))))
        old = _choose(flags, text, form, offered, start)
        new = extended(old, characters, shared=flags.data.vocabulary == "joint")
        for side, before, after in zip(("source", "target"), old, new):
            if added := "".join(after.tokens[before.size :]):
                log.info(f"The {side} vocabulary gains {len(added):,} characters: {excerpt(added)}")
        return new

    source = workers.broadcast(lambda: chosen()[0].data)
    target = workers.broadcast(lambda: chosen()[1].data)
    return open_vocabulary(source), open_vocabulary(target)


def _own_unless_changed(own: Vocabulary, given: Vocabulary | None) -> Vocabulary:
    was_extended = isinstance(given, Subwords) and own.tokens[: given.size] == given.tokens
    return own if was_extended else given or own


def _choose(
    flags: TranslationFlags,
    text: Corpora,
    form: TextForm,
    offered: list[bytes] | None,
    start: StartingModel | None,
) -> list[Vocabulary]:
    data, saved = flags.data, flags.model.model_parameters
    given = _given(data)
    if start and start.model:
        inherited = [start.model.vocabulary(side) for side in (0, 1)]
        for flag, words, needed in zip(_FLAGS, given, inherited):
            if words and words.data != needed.data:
                raise UserError(
                    f"{flag} is not the vocabulary that {saved} has for that side. Leave out "
                    "--src_vocab and --tgt_vocab: the model brings its own."
                )
        if _are_swapped(inherited, text):
            raise UserError(
                f"{saved} translates the other way: its target vocabulary fits the source text of "
                f"{text}, and its source vocabulary the target. Swap --src_lang and --tgt_lang."
            )
        return inherited
    all_words = not data.subwords and data.min_freq == 1
    if offered and all_words and (data.vocabulary == "separate" or offered[0] == offered[1]):
        given = [words or open_vocabulary(other) for words, other in zip(given, offered)]
    if saved and not all(given):  # A new one of the same size would load, and be wrong.
        raise UserError("--model_parameters needs its --src_vocab and --tgt_vocab.")
    chosen = [words or _learn(data, text, form, side) for side, words in enumerate(given)]
    if all(given) and _are_swapped(chosen, text):
        raise UserError(
            f"--src_vocab fits the target text of {text}, and --tgt_vocab the source. Swap them, "
            "or check --src_lang and --tgt_lang."
        )
    return chosen


def _given(data: DataFlags) -> list[Vocabulary | None]:
    paths = (data.src_vocab, data.tgt_vocab)
    source, target = (read_vocabulary(path, data.encoding) if path else None for path in paths)
    if data.vocabulary == "separate":
        return [source, target]
    if source and target and source.tokens != target.tokens:
        raise UserError("--vocabulary joint needs one vocabulary. Give --src_vocab alone.")
    return [source or target] * 2


def _learn(data: DataFlags, text: Corpora, form: TextForm, side: int) -> Vocabulary:
    sides = [0, 1] if data.vocabulary == "joint" else [side]
    verbatim = 1 in sides  # A translation is written in these pieces.

    def build(cache: Path) -> None:
        log.info(f"Building the vocabulary of {' and '.join(text.languages[at] for at in sides)}.")
        if not any(map(all, text)):
            raise UserError(f"{text}: no pair is left to train on; all have a blank side.")
        # A side at a time: a sample of every other line would hold one language.
        lines = (pair[at] for at in sides for pair in text if all(pair))
        learnt = (
            learn_subwords(map(form.uncut, lines), data.subwords, verbatim, data.fit_subwords)
            if data.subwords
            else learn_words(lines, data.min_freq)
        )
        (cache / "vocabulary").write_bytes(learnt)

    key = [text.digest, sides, data.subwords, data.fit_subwords, data.min_freq, form.sentencepiece]
    return open_vocabulary((cached_folder("vocabularies", key, build) / "vocabulary").read_bytes())


def _are_swapped(vocabularies: list[Vocabulary], text: Corpora) -> bool:
    """Whether each language takes clearly fewer tokens, and unknown ones, in the other's."""

    def cost(words: Vocabulary, lines: tuple[str, ...]) -> int:
        rows = words.encode(list(lines))
        # One unknown subword stands for any number of characters.
        lost = max(0, sum(map(len, lines)) - sum(len(words.decode(ids)) for ids in rows))
        return lost + sum(len(ids) + 3 * ids.count(words.unknown) for ids in rows)

    sides = zip(*itertools.islice(text, _PAIRS_TRIED))
    return all(
        cost(own, lines) > _CLEARLY * cost(other, lines)
        for lines, own, other in zip(sides, vocabularies, reversed(vocabularies))
    )
