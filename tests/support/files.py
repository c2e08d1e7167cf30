"""Small files, as users' programs write them."""

import csv
import io


def as_csv(rows, delimiter=",", **dialect):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, **dialect).writerows(rows)
    return written.getvalue()
