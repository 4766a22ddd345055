"""How models, scores, fits and posteriors are pickled and copied.

Each becomes a call ``srlib.storage.load(version, kind, record)``, whose record holds only Python's
own types, NumPy arrays and further such calls. No private class is named, so the library can be
rearranged at will. That one name and the records of every released version must keep working.
"""

from __future__ import annotations

import copyreg
from typing import Any

from srlib.errors import InferenceError
from srlib.storage import declarations, results, values

FORMAT = 1
_READERS = values.READERS | declarations.READERS | results.READERS
_WRITERS = values.WRITERS | declarations.WRITERS | results.WRITERS


def load(version: int, kind: str, record: Any) -> Any:
    """Open one record, whose own parts have been opened already."""
    if version > FORMAT:
        raise InferenceError(
            f"This was stored in format {version} by a newer srlib, and this one reads formats up "
            f"to {FORMAT}. Upgrade srlib to open it."
        )
    return _READERS[kind](record)


class _Stored:
    """Stands for a value until it is unpickled."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple:
        return _reduced(self.value)


def _reduced(value: Any) -> tuple:
    writer = next((w for kind, w in _WRITERS.items() if isinstance(value, kind)), values.as_code)
    kind, record = writer(value)
    return load, (FORMAT, kind, _plain(record))


def _plain(value: Any) -> Any:
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value if values.is_plain(value) or type(value) in _PUBLIC else _Stored(value)


_PUBLIC = {*declarations.CLASSES, *results.CLASSES}
for _class in _PUBLIC:
    copyreg.pickle(_class, _reduced)
