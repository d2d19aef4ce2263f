"""YAML output that is the same, byte for byte, on every machine."""

import re
from enum import StrEnum

import yaml


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


# YAML 1.2 readers, conda-lock's among them, take these for numbers; PyYAML would not quote them.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?[\d_]*\.?[\d_]*([eE][-+]?\d+)?$"),
    list("-+.0123456789"),
)
_Dumper.add_multi_representer(StrEnum, lambda dumper, text: dumper.represent_str(text.value))


def dump_yaml(document: object, header: str) -> str:
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1 << 20, allow_unicode=True)
    return "".join(f"# {line}\n" for line in header.splitlines()) + str(body)
