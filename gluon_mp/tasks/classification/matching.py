"""Finding a trained model's columns in a file to score or to predict, which may have others."""

from collections.abc import Sequence

from gluon_mp.base.errors import UserError
from gluon_mp.data.headers import column_name, is_id_name
from gluon_mp.data.table import Table, is_position
from gluon_mp.tasks.classification import columns
from gluon_mp.tasks.classification.columns import Columns


def find_texts(table: Table, trained: Columns, asked: Sequence[str]) -> list[int]:
    count = len(trained.texts)  # 0 for a model from elsewhere, which does not say.
    if asked:
        if len(asked) not in ((count,) if count else (1, 2)):
            raise UserError(f"This model reads {count or '1 or 2'} --text_columns.")
        return [table.require(name, "--text_columns") for name in asked]
    if named := _by_name(table, trained.texts, trained):
        return named
    labels = {table.find(name) for name in columns.USUAL_LABELS} - {None}
    data = [at for at in columns.data_columns(table, at_least=1) if at not in labels]
    only_column = table.width == 1 and not labels and not any(map(is_id_name, table.header))
    if only_column and count <= 1 or table.width == count == len(data):
        return list(range(table.width))  # There is room only for the texts, whatever their names.
    had_names = not all(map(is_position, trained.texts))
    if not had_names:  # So this file's own decide.
        if found := columns.usual_texts(table, count, lesser=True):
            return found
        if len(data) == (count or 1):
            return data
    found = _by_place(table, trained.texts, trained)
    if found and (had_names or set(found) <= set(data)) and not _misses_prose(table, found, data):
        return found
    cause = "has no column" if had_names else "does not seem to have texts in column"
    raise UserError(
        f"{table.name} {cause} {' and '.join(trained.texts) or 'text'}. {table.columns_listed}; "
        "name the texts with --text_columns."
    )


def find_labels(table: Table, trained: Columns, texts: list[int]) -> list[int]:
    """No column, if the file has no labels."""
    found = _by_name(table, trained.labels, trained)
    if not found and len(trained.labels) < 2:
        found = columns.usual_label(table, texts, multi=False)
    if not found and not trained.labels:  # The model does not say, but there may be no choice.
        others = [at for at in columns.data_columns(table) if at not in texts]
        found = others if len(others) == 1 else []
    if not found:
        found = _by_place(table, trained.labels, trained)
        if any(at >= table.width or table.header and table.holds_ids(at) for at in found):
            return []
    return [] if set(found) & set(texts) else found


def _by_name(table: Table, names: Sequence[str], trained: Columns) -> list[int]:
    """A position means the same only under the same header."""
    ours, theirs = (list(map(column_name, header)) for header in (table.header, trained.header))
    if any(map(is_position, names)) and not (ours and ours == theirs):
        return []
    found = [at for at in map(table.find, names) if at is not None]
    return found if len(found) == len(names) else []


def _by_place(table: Table, names: Sequence[str], trained: Columns) -> list[int]:
    """Where they were in training, if one of the two files has no names for them."""
    if all(map(is_position, names)):
        return list(map(int, names))
    if table.header or table.width != len(trained.header) or set(names) - set(trained.header):
        return []
    return list(map(trained.header.index, names))


def _misses_prose(table: Table, chosen: list[int], data: list[int]) -> bool:
    """Whether single words are chosen, such as names or dates, and sentences are left."""

    def spaces(at: int) -> float:
        return sum(cell.count(" ") for cell in table.column(at)) / len(table.sample)

    def length(at: int) -> int:
        return sum(map(len, table.column(at)))

    left = [at for at in data if at not in chosen and not columns.repeats_words(table, at)]
    return any(
        spaces(at) < 0.2 and spaces(other) >= 0.5 and length(other) > length(at)
        for at in chosen
        for other in left
    )
