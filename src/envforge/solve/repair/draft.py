"""A spec under repair: each original line, what it is now, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from envforge.lock.earlier import Change
from envforge.model.request import CondaRequirement, Request
from envforge.solve import pins
from envforge.solve.pins import Spec
from envforge.system.credentials import redact


@dataclass(frozen=True)
class Edit:
    spec: Spec | None  # None drops the line
    reason: str


@dataclass(frozen=True)
class Draft:
    original: Request
    edits: Mapping[Spec, Edit] = field(default_factory=dict)

    @property
    def request(self) -> Request:
        return pins.rewritten(self.original, {old: edit.spec for old, edit in self.edits.items()})

    def lines(self) -> dict[Spec, Spec]:
        """Each line that is still there: as it was written, and as it stands."""
        current = (
            (old, self.edits[old].spec if old in self.edits else old)
            for old in pins.specs_of(self.original)
        )
        return {old: new for old, new in current if new}

    def edited(self, edits: Mapping[Spec, Edit]) -> Self:
        """A line that is edited twice keeps both reasons."""
        merged = dict(self.edits)
        for old, edit in edits.items():
            reasons = (self.edits[old].reason if old in self.edits else "", edit.reason)
            merged[old] = Edit(edit.spec, "; ".join(dict.fromkeys(filter(None, reasons))))
        return replace(self, edits=merged)

    def changes(self) -> Iterator[Change]:
        for old in dict.fromkeys(pins.specs_of(self.original)):
            edit = self.edits.get(old)
            if edit and _shown(edit.spec) != _shown(old):
                yield Change(
                    kind="spec",
                    name=old.name or redact(old.text),
                    old=_shown(old),
                    new=_shown(edit.spec),
                    reason=edit.reason,
                )


def _shown(spec: Spec | None) -> str | None:
    if spec is None:
        return None
    return redact(spec.text if isinstance(spec, CondaRequirement) else f"pip: {spec.text}")
