"""verify's report as text. Checks that ended alike on several GPUs or ranks share a line."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from envforge.diagnose.verify.report import Check, RankReport, Report, Status

_MEMORY_KINDS = ("total", "allocated", "reserved", "free")


def render(report: Report) -> str:
    lines = [line for rank in report.ranks for line in _describe_rank(rank, report)]
    alike: dict[tuple[str, Status, str], list[Check]] = defaultdict(list)
    for check in report.checks:
        alike[check.name, check.status, check.detail].append(check)
    lines.append("")
    order = list(dict.fromkeys(name for name, _, _ in alike))
    for name, status, detail in sorted(alike, key=lambda key: order.index(key[0])):
        where = _where(alike[name, status, detail], len(report.ranks))
        text = f"{name} [{where}]: {detail}" if where else f"{name}: {detail}"
        lines.append(f"{status.upper()}  {textwrap.indent(text, ' ' * 6).lstrip()}")
    lines += [
        "",
        f"{'OK' if report.ok else 'FAILED'}: {report.count(Status.PASS)} passed, "
        f"{report.count(Status.FAIL)} failed, {report.count(Status.SKIP)} skipped",
    ]
    return "\n".join(lines)


def _describe_rank(rank: RankReport, report: Report) -> Iterator[str]:
    if not rank.facts:
        return
    who = f"Rank {rank.rank} on {rank.host}" if report.launcher else f"Host {rank.host}"
    visible = rank.facts["cuda_visible_devices"]
    settings = [
        f"CPUs {rank.facts['cpus']}",
        "CUDA_VISIBLE_DEVICES" + (" unset" if visible is None else f"={visible}"),
        *(f"{name}={value}" for name, value in rank.facts["thread_variables"].items()),
    ]
    yield f"{who}: {', '.join(settings)}"
    for gpu in rank.facts["gpus"]:
        yield f"  {gpu['device']}  {_describe_gpu(gpu)}"


def _describe_gpu(gpu: dict[str, Any]) -> str:
    if "capability" not in gpu:
        return str(gpu["name"])
    memory = ", ".join(
        f"{gpu[f'{kind}_memory'] >> 20} {kind}" for kind in _MEMORY_KINDS if f"{kind}_memory" in gpu
    )
    return (
        f"{gpu['name']}, capability {gpu['capability']}, "
        f"{gpu['multiprocessors']} multiprocessors; MiB: {memory}"
    )


def _where(checks: list[Check], size: int) -> str:
    if size == 1:
        return ", ".join(check.device for check in checks if check.device)
    if len(checks) == size and checks[0].status is not Status.FAIL:
        return f"all {size} ranks"
    by_host: dict[str | None, list[str]] = defaultdict(list)
    for check in checks:
        by_host[check.host].append(str(check.rank))
    return "; ".join(
        f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks)}{f' on {host}' if host else ''}"
        for host, ranks in by_host.items()
    )
