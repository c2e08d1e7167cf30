"""Small files, as users' programs write them."""

import csv
import io

from gluon_mp.data.flags import TableFlags
from gluon_mp.tasks.classification.examples import read_training


def as_csv(rows, delimiter=",", **dialect):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, **dialect).writerows(rows)
    return written.getvalue()


def read(path, encoding="utf-8", label=None, multi=False, **flags):
    return read_training(path, TableFlags(**flags), encoding, label, multi)


def rows_of(examples):
    return [(*texts, label) for texts, label in zip(examples.texts, examples.labels)]
