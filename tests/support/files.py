"""Small files, as users' programs write them."""

import csv
import io
import json

from gluon_mp.data.flags import TableFlags
from gluon_mp.tasks.classification.examples import read_training


def as_csv(rows, delimiter=",", **dialect):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, **dialect).writerows(rows)
    return written.getvalue()


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def label_studio(text, *annotations, **more):
    """A task, with the values of each annotation's results."""
    done = [{"result": list(map(_result, values))} | more for values in annotations]
    return {"id": 1, "data": {"text": text}, "annotations": done, "predictions": []}


def _result(value):
    return value if "from_name" in value else {"value": value}


def read(path, encoding="utf-8", label=None, multi=False, **flags):
    return read_training(path, TableFlags(**flags), encoding, label, multi)


def rows_of(examples):
    return [(*texts, label) for texts, label in zip(examples.texts, examples.labels)]
