"""Dividing rows or devices among parts."""


def even_slices(rows: int, parts: int) -> list[slice]:
    """Consecutive slices whose sizes differ by at most one, the larger first."""
    size, larger = divmod(rows, parts)
    bounds = [part * size + min(part, larger) for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in zip(bounds, bounds[1:])]
