"""Sums across processes: workers, stores and engines."""
