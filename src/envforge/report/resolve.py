"""What `resolve` says about a lock, as text and as JSON."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from envforge.commands.resolve import Outcome, Written
from envforge.lock.conda_lock import target_to_json
from envforge.lock.earlier import Change
from envforge.matrix.report import Report
from envforge.matrix.verdict import Verdict
from envforge.model.lock import Lock
from envforge.model.profile import kernel_holder
from envforge.model.roles import Role, role_of

_MAX_PASSED_OVER = 5


def as_text(outcome: Outcome) -> str:
    return "\n\n".join("\n".join(_text_lines(written)) for written in outcome.locks)


def as_markdown(outcome: Outcome) -> str:
    sections = ["\n".join(_markdown_lines(written)) for written in outcome.locks]
    return "\n\n".join([*sections, *(f"> **Warning:** {_escaped(w)}" for w in outcome.warnings)])


def as_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "ok": True,
        "changes": [asdict(c) for written in outcome.locks for c in written.resolution.changes],
        "warnings": outcome.warnings,
        "measuring_bytes": outcome.measuring_bytes,
        "locks": [_lock_json(written) for written in outcome.locks],
    }


def _escaped(text: str) -> str:
    return re.sub(r"([|*_`<\[\\])", r"\\\1", text)


def _markdown_lines(written: Written) -> Iterator[str]:
    resolution = written.resolution
    heading, *_ = _target_lines(resolution.lock)
    yield from (f"### envforge: {_escaped(heading)}", "")
    if results := resolution.report.results:
        yield from ("| Package | GPU | Verdict | Evidence | Why |", "|---|---|---|---|---|")
        for r in results:
            cells = (
                f"{r.package.name} {r.package.version}",
                r.gpu.name,
                r.verdict,
                r.evidence,
                r.reason,
            )
            yield f"| {' | '.join(map(_escaped, cells))} |"
        yield ""
    bullets = [f"Passed over torch {line}" for line in resolution.passed_over[:_MAX_PASSED_OVER]]
    bullets += [*resolution.notes, *_build_lines(resolution.lock), _count(resolution.lock) + "."]
    yield from (f"- {_escaped(bullet)}" for bullet in bullets)
    if resolution.changes:
        yield from ("", *(f"    {line}" for line in _change_lines(resolution.changes)))


def _change_lines(changes: Sequence[Change]) -> Iterator[str]:
    if repairs := [change for change in changes if change.kind == "spec"]:
        yield "Repaired the spec:"
        for change in repairs:
            lines = [
                f"  {sign} {text}" for sign, text in (("-", change.old), ("+", change.new)) if text
            ]
            yield from (*lines[:-1], f"{lines[-1]:<40}  # {change.reason}")
    if moves := [change for change in changes if change.kind == "package"]:
        yield "Changed since the last lock:"
        for change in moves:
            sign = "~" if change.old and change.new else "+" if change.new else "-"
            yield f"  {sign} {change.name} {' -> '.join(filter(None, (change.old, change.new)))}"


def _build_lines(lock: Lock) -> Iterator[str]:
    if lock.source_builds:
        builds = ", ".join(f"{build.name} {build.version}" for build in lock.source_builds)
        yield f"Built from source by `envforge install`: {builds}"


def _count(lock: Lock) -> str:
    conda = sum(package.manager == "conda" for package in lock.packages)
    return f"Locked {conda} conda and {len(lock.packages) - conda} pip packages"


def _target_lines(lock: Lock) -> Iterator[str]:
    target = lock.target
    assert target is not None
    machine = [", ".join(map(str, target.gpus)) or "CPU only"]
    machine += [f"driver {target.driver}"] if target.driver else []
    machine += [f"CUDA {target.cuda}"] if target.cuda else []
    machine += [f"glibc {target.glibc}", target.platform]
    yield f"Target{f' {target.name}' if target.name else ''}: {', '.join(machine)}"
    yield from (f"  {sentence}" for sentence in target.assumed)


def _text_lines(written: Written) -> Iterator[str]:
    resolution = written.resolution
    lock, report = resolution.lock, resolution.report
    yield from _change_lines(resolution.changes)
    yield from _target_lines(lock)
    if torch := report.torch:
        cuda = f"CUDA {torch.toolkit}" if torch.toolkit and not torch.is_cpu else ""
        source = "PyPI" if torch.package.source == "pypi" else torch.package.source
        yield f"torch: {torch.package} from {source}{f', {cuda}' if cuda else ''}"
        for result in (r for r in report.results if r.package == torch.package):
            yield f"  {result.gpu.name}: {result.verdict} ({result.evidence}): {result.reason}"
        yield from (f"  passed over {line}" for line in resolution.passed_over[:_MAX_PASSED_OVER])
    yield from _other_packages(report)
    yield from _build_lines(lock)
    yield from (f"note: {note}" for note in resolution.notes)
    yield f"{_count(lock)}:"
    yield from (f"  {path}" for path in written.files)


def _other_packages(report: Report) -> Iterator[str]:
    """The packages for each verdict, less the toolkit's own libraries where they are fine."""
    groups: dict[str, list[str]] = {}
    for result in report.results:
        role = role_of(result.package.name)
        is_routine = role is Role.TOOLKIT_LIBRARY and result.verdict is Verdict.NATIVE
        is_told = (role is Role.FRAMEWORK and report.torch) or kernel_holder(result.package)
        if not (is_routine or is_told):
            label = f"{result.gpu.name}: {result.verdict}"
            label += "" if result.verdict is Verdict.UNKNOWN else f" ({result.evidence})"
            groups.setdefault(label, []).append(f"{result.package.name} {result.package.version}")
    if groups:
        yield "Other GPU packages:" if report.torch else "GPU packages:"
        yield from (f"  {label}: {', '.join(names)}" for label, names in sorted(groups.items()))


def _lock_json(written: Written) -> dict[str, Any]:
    resolution = written.resolution
    lock, torch = resolution.lock, resolution.report.torch
    assert lock.target is not None
    return {
        "target": target_to_json(lock.target),
        "files": [str(path) for path in written.files],
        "torch": torch
        and {
            "name": torch.package.name,
            "version": torch.package.version,
            "build": torch.package.build,
            "manager": torch.package.manager,
            "source": torch.package.source,
            "cuda": str(torch.toolkit) if torch.toolkit else None,
        },
        "passed_over": resolution.passed_over,
        "results": [result.to_json() for result in resolution.report.results],
        "source_builds": [{"name": p.name, "version": p.version} for p in lock.source_builds],
        "notes": resolution.notes,
        "packages": [
            {"name": p.name, "version": p.version, "build": p.build, "manager": p.manager}
            for p in lock.packages
        ],
    }
