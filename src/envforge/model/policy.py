"""How strictly verdicts are taken. Apart from the judge, so that reading a lock stays quick."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Policy:
    allow_jit: bool = False
    strict: bool = False  # refuse what is unknown
    strict_driver: bool = False
