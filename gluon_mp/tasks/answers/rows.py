"""A question's rows: for each window on its context, the question and that window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gluon_mp.data.account import Account, Fate
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.encoders.windows import windows
from gluon_mp.tasks.answers.reading import Question, locate

NOWHERE = (0, 0)  # A row with no answer points at its first token.
_USUAL_STRIDE = 128
_SEVERAL_WINDOWS = Fate("questions", "are read through several windows", tolerated=1)
_SHORTENED = Fate("questions", "are cut short", "See --max_query_length and --max_len.")


class Row(NamedTuple):
    ids: list[int]
    types: list[int]
    offset: int  # Of the window, in `ids`.
    characters: np.ndarray  # (the window's tokens, 2): where each starts and ends in the context.
    target: tuple[int, int]  # The answer's first and last token, in `ids`.


class Rows(NamedTuple):
    rows: list[Row]
    is_learnable: bool  # It has no answer, or one that some window holds whole.


@dataclass(frozen=True)
class Windowing:
    """The defaults are those with which SQuAD's models are usually trained."""

    max_len: int = 384
    doc_stride: int | None = None
    max_query_length: int = 64

    def cut(
        self, tokenizer: Tokenizer, questions: Sequence[Question], account: Account
    ) -> Iterator[Rows]:
        before, between, after = tokenizer.frame(pair=True)
        room = self.max_len - before - between - after
        contexts = list({question.context for question in questions})
        tokens = dict(zip(contexts, tokenizer.spans(contexts)))
        asked = tokenizer.spans([question.text.strip() for question in questions])
        for question, (whole, _) in zip(questions, asked):
            query = whole[: min(self.max_query_length, room // 2)]
            ids, offsets = tokens[question.context]
            characters, size = np.array(offsets, int).reshape(-1, 2), room - len(query)
            answer, rows = _tokens_of(locate(question), characters), []
            for window in windows(len(ids), size, self.doc_stride or min(_USUAL_STRIDE, size // 2)):
                offset, inside = before + len(query) + between, slice(window.start, window.stop)
                shift, target = offset - window.start, NOWHERE
                if answer and answer[0] in window and answer[-1] in window:
                    target = answer[0] + shift, answer[-1] + shift
                row = tokenizer.wrap(query, ids[inside])
                rows.append(Row(*row, offset, characters[inside], target))
            is_learnable = not question.answers or any(row.target != NOWHERE for row in rows)
            account.count(_SEVERAL_WINDOWS, len(rows) > 1, of=1)
            account.count(_SHORTENED, len(query) < len(whole), of=1)
            yield Rows(rows, is_learnable)


def _tokens_of(answer: range | None, characters: np.ndarray) -> list[int]:
    if answer is None:
        return []
    starts, ends = characters.T
    return np.flatnonzero((ends > answer.start) & (starts < answer.stop)).tolist()
