"""The mark that flags on any floor can have."""

from typing import Annotated, TypeVar

T = TypeVar("T")
# A flag, or a group of them, that a resume may change. Flags on how to read a file are such, and
# so are all paths, since the rows that were read are compared by their digest.
Free = Annotated[T, "free"]
