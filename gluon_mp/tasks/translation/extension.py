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
    # A target comes back as it was written, also where it used to be normalised, as ² is to 2.
    written = characters[1] - set(" \t\r\n")
    verbatim = {c for c in written if isinstance(target, Subwords) and not target.keeps(c)}
    read = characters[0]
    if isinstance(source, Subwords):  # It has learnt the ASCII forms, and a new row would be noise.
        read = read - set(map(chr, source.ascii_forms))
    rows = [_unknown(source, read), _unknown(target, written - verbatim) | verbatim]
    if shared:
        rows = [rows[0] | rows[1]] * 2
    of_source = verbatim if shared and source.data == target.data else set()
    return list(map(_with_pieces, vocabularies, rows, (of_source, verbatim)))


def _unknown(words: Vocabulary, characters: set[str]) -> set[str]:
    # After a digit too, so that the mark which sets apart the 3 of 10³ counts.
    digit = min(filter(str.isdecimal, characters), default="")
    text = " ".join(digit + each for each in characters)
    return words.unknown_in(text) if isinstance(words, Subwords) else set()


def _with_pieces(words: Vocabulary, rows: set[str], verbatim: set[str]) -> Vocabulary:
    if not rows or not isinstance(words, Subwords):
        return words
    model = ModelProto.FromString(words.data)
    lowest = min(piece.score for piece in model.pieces)
    model.pieces.extend(Piece(piece=new, score=lowest) for new in sorted(rows - set(words.tokens)))
    for piece in model.pieces:
        if piece.piece in verbatim:
            piece.type = Piece.USER_DEFINED  # Such a piece is not normalised.
    return Subwords(model.SerializeToString())


def with_new_rows(weights: Tensors, shapes: Mapping[str, tuple[int, ...]], seed: int) -> Tensors:
    """New rows are spread as the old are. Nearer their mean, a short run would not learn them."""
    random, grown = np.random.default_rng(seed), {}
    for name, old in sorted(weights.items()):
        if name in shapes and (count := shapes[name][0] - len(old)) > 0:
            new = old.mean(0) + old.std(0) * random.standard_normal((count, *old.shape[1:]))
            grown[name] = np.concatenate([old, new.astype(np.float32)])
    return weights | grown
