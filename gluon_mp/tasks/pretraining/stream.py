"""A text's ids end to end, on disk. They serve any objective and any length of row."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tokenizers

from gluon_mp.base.console import Progress
from gluon_mp.data.cache import cached_folder, digest, file_digest
from gluon_mp.data.corpus import mapped
from gluon_mp.data.text import look_ahead
from gluon_mp.tasks.pretraining.documents import Begins, Documents, Fragment
from gluon_mp.tasks.pretraining.masking import Vocabulary

# The library takes some 250 bytes per character, and two batches are held at once.
_BATCH_CHARACTERS = 2**18
_FILES = {"ids": np.int32, "lines": np.int64, "documents": np.int64}


class Stream:
    """A separator follows each document. `lines` and `documents` are where those begin in `ids`.

    Both end with the length of `ids`.
    """

    def __init__(self, folder: Path) -> None:
        self.ids, self.lines, self.documents = (
            mapped(folder / name, dtype) for name, dtype in _FILES.items()
        )
        summary = json.loads((folder / "summary.json").read_text())
        self.digest: str = summary["digest"]
        self.counts = np.array(summary["counts"])  # Of each id.


def cached_stream(documents: Documents, vocabulary: Vocabulary) -> Stream:
    """One process of a machine tokenises, and all map the result."""
    files = [file_digest(*documents.files), documents.formats(), documents.held, documents.is_held]
    tokenizer = digest(vocabulary.tokenizer.whole.to_str())
    key = [files, documents.encoding, documents.text_field, tokenizer]
    return Stream(cached_folder("text", key, lambda to: write_stream(documents, vocabulary, to)))


def write_stream(documents: Documents, vocabulary: Vocabulary, folder: Path) -> None:
    counts = np.zeros(len(vocabulary), np.int64)
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(Progress("Tokenising", "tokens"))
        files = [stack.enter_context((folder / name).open("wb")) for name in _FILES]
        batches = _encoded(documents.fragments(), vocabulary.tokenizer.whole)
        for parts in _joined(batches, vocabulary.separator):
            arrays = [np.array(part, dtype) for part, dtype in zip(parts, _FILES.values())]
            for file, array in zip(files, arrays):
                file.write(array.tobytes())
            counts += np.bincount(arrays[0], minlength=len(counts))
            progress.advance(len(arrays[0]))
    summary = {"digest": file_digest(*(folder / name for name in _FILES))}
    (folder / "summary.json").write_text(json.dumps(summary | {"counts": counts.tolist()}))


_Encoded = Iterable[tuple[Fragment, tokenizers.Encoding]]


def _encoded(fragments: Iterator[Fragment], tokenizer: tokenizers.Tokenizer) -> Iterator[_Encoded]:
    """The library works on all cores, while this thread reads on and writes."""

    def encode(batch: list[Fragment]) -> _Encoded:
        texts = [fragment.text for fragment in batch]
        return zip(batch, tokenizer.encode_batch_fast(texts, add_special_tokens=False))

    with ThreadPoolExecutor(1, "tokenise") as thread:
        running = thread.submit(encode, [])
        while batch := look_ahead(fragments, 2**16, lambda one: len(one.text), _BATCH_CHARACTERS):
            earlier, running = running, thread.submit(encode, batch)
            yield earlier.result()
        yield running.result()


def _joined(batches: Iterable[_Encoded], separator: int) -> Iterator[tuple[list[int], ...]]:
    """What each batch adds to the three files. A line or document without tokens adds nothing."""
    written, begins = 0, Begins.DOCUMENT
    for batch in batches:
        ids, lines, documents = parts = list[int](), list[int](), list[int]()
        for fragment, encoding in batch:
            begins = max(begins, fragment.begins)
            if not len(encoding):
                continue
            if begins == Begins.DOCUMENT:
                ids += [separator] if written or ids else []
                documents.append(written + len(ids))
            if begins:
                lines.append(written + len(ids))
            ids += encoding.ids
            begins = Begins.NOTHING
        written += len(ids)
        yield parts
    yield [separator], [written + 1], [written + 1]
