"""Reading GPUs and partitions from what sinfo and scontrol print."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envforge.hardware.cards import cards
from envforge.hardware.gpus import match_name, parse_capability, settle
from envforge.hardware.machine import Device, identify_device
from envforge.model.platform import PLATFORM_NAMES, Platform
from envforge.model.target import Gpu

_HEADINGS = {"PARTITION", "NODELIST", "HOSTNAMES", "GRES", "AVAIL_FEATURES", "ACTIVE_FEATURES"}
_GRES_CELL = re.compile(r"(?<![^\s|])(?:[\w:.-]+,)*gpu:[^\s|]+")
_MIG_PROFILE = re.compile(r"(?<![a-z0-9])[0-9]+g[._][0-9]+gb")
_OUT_OF_SERVICE = re.compile(r"(?<![A-Z_])(?:DOWN|DRAIN|FAIL|FUTURE)")  # not POWERED_DOWN
_MOST_GPUS_IN_A_NODE = 64  # so gpu:8 is a count and gpu:4090 a type
_NARROWEST_CUT = 10  # sinfo is rarely given a narrower GRES column


@dataclass(frozen=True)
class NodeGroup:
    """One row of sinfo or one record of scontrol, with a device for each type of GPU."""

    nodes: str | None
    partitions: tuple[str, ...]
    devices: tuple[Device, ...]  # empty on CPU nodes
    platform: Platform | None = None
    features: tuple[str, ...] = ()
    is_down: bool = False


def read_slurm(text: str) -> list[NodeGroup]:
    return read_scontrol(text) + read_sinfo(text)


def read_scontrol(text: str) -> list[NodeGroup]:
    """`scontrol show node` or `show partition`, also with `--oneliner`."""
    groups = []
    for record in re.split(r"(?<!\S)(?=(?:NodeName|PartitionName)=)", text)[1:]:
        fields = dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", record)))
        resources = fields.get("CfgTRES") or fields.get("TRES", "")
        gres = fields.get("Gres") or _gres_of_tres(resources)
        features = _first(fields, "AvailableFeatures", "ActiveFeatures", "Features", "Feature")
        groups.append(
            NodeGroup(
                _first(fields, "NodeName", "Nodes") or None,
                _partitions(_first(fields, "Partitions", "PartitionName")),
                _devices(gres, features),
                PLATFORM_NAMES.get(fields.get("Arch", "")),
                tuple(filter(None, features.split(","))),
                bool(_OUT_OF_SERVICE.search(fields.get("State", ""))),
            )
        )
    return groups


def read_sinfo(text: str) -> list[NodeGroup]:
    """sinfo in any column order, split by spaces or bars. Without a header, only GRES is read."""
    groups = []
    header: dict[str, int] = {}
    for line in text.splitlines():
        words = {word[0]: word.start() for word in re.finditer(r"[^\s|]+", line)}
        if _HEADINGS & words.keys() and line.isupper():
            header = words
        elif row := _sinfo_row(line, header):
            features = _first(row, "AVAIL_FEATURES", "ACTIVE_FEATURES", "FEATURES")
            groups.append(
                NodeGroup(
                    _first(row, "NODELIST", "HOSTNAMES") or None,
                    _partitions(row.get("PARTITION", "")),
                    _devices(row["GRES"], features, may_be_cut=True),
                )
            )
    return groups


def _sinfo_row(line: str, header: dict[str, int]) -> dict[str, str] | None:
    starts = list(header.values())
    layouts = [
        line.strip(" |").split("|"),
        line.split(),
        # Full columns run into each other, and empty ones vanish from a split.
        [line[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)],
    ]
    for cells in layouts:
        row = dict(zip(header, map(str.strip, cells), strict=False))
        gres = row.get("GRES", "")
        if len(cells) == len(header) and re.fullmatch(r"\(null\)|gpu|\w+:\S*", gres):
            return row
    cell = _GRES_CELL.search(line)
    return {"GRES": cell[0]} if cell and cell[0] != "gpu:0" else None


def _first(fields: dict[str, str], *keys: str) -> str:
    return next((fields[key] for key in keys if fields.get(key, "(null)") != "(null)"), "")


def _partitions(text: str) -> tuple[str, ...]:
    return tuple(name.rstrip("*") for name in text.split(",") if name)


def _gres_of_tres(resources: str) -> str:
    typed = re.findall(r"gres/(gpu:[^=,]+)=", resources)
    return ",".join(f"{name}:1" for name in typed) or ("gpu" if "gres/gpu=" in resources else "")


def _devices(gres: str, features: str, *, may_be_cut: bool = False) -> tuple[Device, ...]:
    devices = tuple(dict.fromkeys(_gres_devices(gres, may_be_cut)))
    # Features describe the whole node, so they cannot tell its GPU types apart.
    if len([device for device in devices if not device.mig]) > 1:
        return devices
    return tuple(device if device.gpu else _narrow(device, features) for device in devices)


def _gres_devices(gres: str, may_be_cut: bool) -> Iterator[Device]:
    items = re.sub(r"\([^)]*\)?", "", gres).split(",")
    for item in items:
        kind, *parts = [part for part in item.split(":") if part != "no_consume"] or [""]
        if may_be_cut and kind in ("g", "gp"):  # the column ended inside another type's entry
            yield Device(f"{item}...", None)
        if kind != "gpu" or parts[-1:] == ["0"]:
            continue
        if not parts or not parts[0] or (len(parts) == 1 and _is_count(parts[0])):
            yield Device("gpu", None)
            continue
        name = parts[0]
        if arch := _arch_named(name):
            yield Device(name, arch, gres_type=name)
            continue
        # A type is followed by its count, unless the column ended first.
        at_edge = may_be_cut and len(parts) == 1 and gres.endswith(item)
        cut = at_edge and (len(gres) >= _NARROWEST_CUT or not match_name(name))
        device = identify_device(name, cut=cut, mig=bool(_MIG_PROFILE.search(name)))
        yield replace(device, gres_type=name)


def _is_count(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,2}", text)) and int(text) <= _MOST_GPUS_IN_A_NODE


def _arch_named(label: str) -> Gpu | None:
    """The chip that `sm_80` or `GPU_CC:8.0` names. A bare 8.6 may be the system's release."""
    label = label.lower().removeprefix("gpu_")
    capability = parse_capability(label) if label[:1].isalpha() else None
    return Gpu(capability.arch, capability) if capability else None


def _narrow(device: Device, features: str) -> Device:
    """Let a node's features say what its GRES does not."""
    readings = {
        feature: candidates
        for feature in features.split(",")
        if (candidates := _feature_candidates(feature))
    }
    if not readings:
        return device
    clues = [*readings.values(), *filter(None, [device.candidates])]
    everything = tuple(dict.fromkeys(gpu for clue in clues for gpu in clue))
    agreed = tuple(gpu for gpu in everything if all(gpu in clue for clue in clues))
    candidates = agreed or everything
    gpu = settle(candidates)
    name = ",".join(readings) if device.name == "gpu" else device.name
    return replace(device, name=name, gpu=gpu, candidates=() if gpu else candidates)


def _feature_candidates(feature: str) -> tuple[Gpu, ...]:
    if arch := _arch_named(feature):
        alike = (card.gpu for card in cards() if card.gpu.capability == arch.capability)
        return tuple(alike) or (arch,)
    # A bare number among features is as likely a processor or a memory size.
    return () if feature.isdigit() else match_name(feature)
