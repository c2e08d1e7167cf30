"""Records as the rows of a table, whose columns are their keys."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from gluon_mp.data.records import Chosen, Record, as_text
from gluon_mp.data.sample import Row, Sample, column_name
from gluon_mp.data.streaming import until
from gluon_mp.data.text import look_ahead

_SAMPLE = 1000  # Records.
_OPTIONAL_KEYS = 200  # Beyond those of the widest record. Of more, the rare ones are no columns.
_COMMON = 0.01  # The share of the records that have a key which is not rare.


class Keyed(Sample):
    """Its columns are the keys of the `first` records, with inner ones as `translation.de`.

    Keys that are data themselves, as in {"likes": {"user17": 1}}, would give as many columns as
    rows. So rare ones are passed over where there are many, unless they are `known`.
    """

    def __init__(self, name: str, first: Iterable[Record], known: Collection[str] = ()) -> None:
        self._known, self.unit = set(map(column_name, known)), "line"
        rows = [(record.line, self._cells(record)) for record in first]
        counts = Counter(key for _, cells in rows for key in cells)
        header = list(counts)
        if len(header) > _OPTIONAL_KEYS + max((len(cells) for _, cells in rows), default=0):
            header = [k for k in header if counts[k] >= _COMMON * len(rows) or self._is_known(k)]
        self.rare_keys = len(counts) - len(header)
        self.first = [Row(line, [cells.get(key, "") for key in header]) for line, cells in rows]
        super().__init__(name, header, list(filter(Row.filled, self.first)))

    def row(self, record: Record) -> Row:
        cells = self._cells(record)
        return Row(record.line, [cells.get(key, "") for key in self.header])

    def _cells(self, record: Record) -> dict[str, str]:
        self.unit, cells = record.unit, {}
        for key, value in record.fields.items():
            if not isinstance(value, dict):
                cells[key] = as_text(value)
            elif chosen := Chosen.exported(value):
                cells[key] = chosen
            else:
                cells |= {f"{key}.{inner}": as_text(part) for inner, part in value.items()}
        return cells

    def _is_known(self, key: str) -> bool:
        return not self._known.isdisjoint(map(column_name, (key, key.rpartition(".")[2])))


def first_records(records: Iterator[Record], live: bool) -> list[Record]:
    """Those by which the rest are judged. The writer of a `live` pipe may wait for an answer."""
    first = until(records, lambda record: any(record.fields.values()), None)
    return first if live else first + look_ahead(records, _SAMPLE, Record.characters)


def with_columns(
    records: Iterator[Record], name: str, columns: Collection[str], live: bool
) -> Iterator[tuple[Record, list[str]]]:
    """Each record with its cells in those of --keep_columns."""
    if not columns or not (first := first_records(records, live)):
        return ((record, []) for record in records)
    table = Keyed(name, first, columns)
    kept = [table.require(column, "--keep_columns") for column in columns]
    rows = ((record, table.row(record).cells) for record in itertools.chain(first, records))
    return ((record, [cells[at] for at in kept]) for record, cells in rows)
