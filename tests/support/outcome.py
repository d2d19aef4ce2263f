"""What one run of the command line gave."""

from dataclasses import dataclass
from json import loads


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return loads(self.out)
