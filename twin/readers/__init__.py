"""Damage fields from the files that people have. `publish` and `forecast` both read through here."""

from twin.readers.series import Series, read_series
from twin.readers.values import ReadOptions

__all__ = ["ReadOptions", "Series", "read_series"]
