"""Notes on objects that cannot be hashed, or that compare by value, as arrays do."""

import weakref
from typing import Any, Generic, TypeVar

Note = TypeVar("Note")


class ByIdentity(Generic[Note]):
    """It keeps no object alive, and forgets each before its address can be another's."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Note]] = {}

    def __setitem__(self, subject: object, note: Note) -> None:
        entries, address = self._entries, id(subject)
        entries[address] = weakref.ref(subject, lambda _: entries.pop(address, None)), note

    def __contains__(self, subject: object) -> bool:
        return id(subject) in self._entries

    def get(self, subject: object) -> Note | None:
        entry = self._entries.get(id(subject))
        return entry[1] if entry else None

    def items(self) -> list[tuple[Any, Note]]:
        entries = list(self._entries.values())
        return [(subject, note) for reference, note in entries if (subject := reference()) is not None]
