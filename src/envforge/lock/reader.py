"""What the reader of a lock format is given, and the errors that readers share."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from envforge.errors import InputError
from envforge.system.yamlfile import load_plain

_TOML = re.compile(r"""(?m)^[ \t]*(?:\[\[?[\w.-]+\]\]?\s*(?:#.*)?$|["']?lock-version["']? *=)""")
_YAML_KEY = re.compile(r"""(?m)^[ \t{]*["']?([a-z_]+)["']? *:(?!\S)""")


@dataclass(frozen=True)
class LockText:
    """A file of any format. It is parsed at most once, however many readers look at it."""

    path: Path
    text: str

    @cached_property
    def toml(self) -> dict[str, Any]:
        """Empty unless the text looks like TOML."""
        try:
            return tomllib.loads(self.text) if _TOML.search(self.text) else {}
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(
                f"{self.path} is not valid TOML: {error}.", "Mend or restore the file."
            ) from error

    @cached_property
    def yaml(self) -> Any:
        return load_plain(self.text, self.path)

    @cached_property
    def yaml_keys(self) -> set[str]:
        """What look like YAML keys, at any depth, found without parsing."""
        return set() if self.toml else set(_YAML_KEY.findall(self.text))

    def has_top_key(self, *keys: str) -> bool:
        may_have = not self.yaml_keys.isdisjoint(keys)
        return may_have and isinstance(self.yaml, dict) and not self.yaml.keys().isdisjoint(keys)


@contextmanager
def reporting_malformed(path: Path, kind: str, command: str, part: str = "it") -> Iterator[None]:
    """Turn what a misshapen lock raises into an InputError, so readers need check no shapes."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "is malformed"
        raise InputError(
            f"{path} is not a whole {kind}: {part} {fault}.",
            f"Restore it from version control, or write it again with `{command}`.",
        ) from error


def wrong_platform(path: Path, platform: str, present: Iterable[str]) -> InputError:
    return InputError(
        f"{path} has no packages for {platform}; it has {', '.join(present) or 'none'}.",
        "Choose one with --platform, or lock again for this one.",
    )


def require_known(path: Path, kind: str, chosen: Iterable[str], known: Iterable[str]) -> None:
    known = sorted(known)
    for name in chosen:
        if name not in known:
            raise InputError(
                f"{path} has no {kind} called {name}.",
                f"Choose from: {', '.join(known)}." if known else f"Leave out --{kind}.",
            )
