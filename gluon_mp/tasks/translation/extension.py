"""New rows for a vocabulary and its model, so that a corpus has no unknown character."""

from collections.abc import Mapping, Sequence

import numpy as np

from gluon_mp.base.storage import Tensors
from gluon_mp.interop.marian import ModelProto, Piece
from gluon_mp.tasks.translation.vocabulary import Subwords, Vocabulary


def extended(
    vocabularies: Sequence[Vocabulary], characters: Sequence[set[str]], shared: bool
) -> list[Vocabulary]:
    """Every old piece keeps its id. If the two are `shared`, they get the same new pieces."""
    source, target = vocabularies
    # After a digit, so that the mark which sets apart the 3 of 10³ counts too.
    texts = [" ".join(f"0{each}" for each in sorted(side)) for side in characters]
    unknown = [
        words.unknown_in(text) if isinstance(words, Subwords) else set()
        for words, text in zip(vocabularies, texts)
    ]
    needed = [unknown[0], _altered(target, characters[1])]
    if source.data == target.data:
        needed = [needed[0] | needed[1]] * 2
    rows = [needed[0] | needed[1]] * 2 if shared else needed
    return list(map(_with_pieces, vocabularies, rows, needed))


def _altered(words: Vocabulary, characters: set[str]) -> set[str]:
    """Those that do not come back as they were: unknown, or normalised as ² is to 2."""
    if not isinstance(words, Subwords):
        return set()
    texts = {each: f"0{each}0" for each in characters if len(f"0{each}0".splitlines()) == 1}
    back = map(words.decode, words.encode(list(texts.values())))
    return {each for each, text in zip(texts, back) if text != texts[each]} - set("\t▁")


def _with_pieces(words: Vocabulary, rows: set[str], verbatim: set[str]) -> Vocabulary:
    if not rows:
        return words
    model = ModelProto.FromString(words.data)
    lowest = min(piece.score for piece in model.pieces)
    model.pieces.extend(Piece(piece=new, score=lowest) for new in sorted(rows - set(words.tokens)))
    for piece in model.pieces:
        if piece.piece in verbatim:
            piece.type = Piece.USER_DEFINED  # Such a piece is not normalised.
    return Subwords(model.SerializeToString())


def with_new_rows(weights: Tensors, shapes: Mapping[str, tuple[int, ...]], seed: int) -> Tensors:
    """A new word starts near the mean of the others: unlikely, and unlike any other new one."""
    random, grown = np.random.default_rng(seed), {}
    for name, old in sorted(weights.items()):
        if name in shapes and (count := shapes[name][0] - len(old)) > 0:
            new = old.mean(0) + old.std(0) * random.standard_normal((count, *old.shape[1:]))
            grown[name] = np.concatenate([old, new.astype(np.float32)])
    return weights | grown
