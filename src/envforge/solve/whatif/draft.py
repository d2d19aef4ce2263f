"""A spec under repair: each original line, what it is now, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from envforge.model.request import Request
from envforge.solve import pins
from envforge.solve.causes import Cause
from envforge.solve.pins import Spec

Edit = tuple[Spec | None, Cause]  # None drops the line


class LineChange(NamedTuple):
    old: Spec
    new: Spec | None
    causes: tuple[Cause, ...]


@dataclass(frozen=True)
class Draft:
    original: Request
    edits: Mapping[Spec, LineChange] = field(default_factory=dict)

    @property
    def request(self) -> Request:
        return pins.rewritten(self.original, {old: edit.new for old, edit in self.edits.items()})

    def lines(self) -> dict[Spec, Spec]:
        """Each line that is still there: as it was written, and as it stands."""
        specs = pins.specs_of(self.original)
        current = {old: self.edits[old].new if old in self.edits else old for old in specs}
        return {old: new for old, new in current.items() if new}

    def edited(self, edits: Mapping[Spec, Edit]) -> Self:
        """`edits` are by each line as it stands. A line that is edited twice keeps both causes."""
        merged = dict(self.edits)
        for old, current in self.lines().items():
            if current in edits:
                new, cause = edits[current]
                earlier = self.edits[old].causes if old in self.edits else ()
                merged[old] = LineChange(old, new, (*earlier, cause))
        return replace(self, edits=merged)

    def changes(self) -> Iterator[LineChange]:
        for old in dict.fromkeys(pins.specs_of(self.original)):
            change = self.edits.get(old)
            if change and not (isinstance(change.new, type(old)) and change.new.text == old.text):
                yield change
