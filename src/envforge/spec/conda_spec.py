"""conda match specs. rattler parses them; its types stay in this module."""

import re
from collections.abc import Sequence

from envforge.errors import InputError
from envforge.model.request import COMMAND_LINE, CondaRequirement, Origin
from envforge.spec import typos
from envforge.system.credentials import mask

_SUBDIR = r"noarch|(?:linux|osx|win)-(?:32|64|aarch64|arm64|armv[67]l|ppc64le|s390x)"
_PACKAGE_URL = re.compile(
    rf"(?P<channel>\w+://\S+)/(?P<subdir>{_SUBDIR})/(?P<name>[^/]+)-(?P<version>[^/-]+)"
    r"-(?P<build>[^/-]+)\.(?:conda|tar\.bz2)(?:#\S*)?"
)
_NUMBER = r"(?:0|[1-9][0-9]{0,8})(?:\.(?:0|[1-9][0-9]{0,8})){0,3}"
_PLAIN = re.compile(
    rf"(?P<name>[a-z][a-z0-9_-]*)(?:=(?P<series>{_NUMBER})|(?P<bounds>(?:[<>]=?|==){_NUMBER})"
    r"|=\*=(?P<build>[a-z][a-z0-9_]*\*?))?"
)
_BUILD = re.compile(r"[\w.*+]+|\^.*\$")
# rattler takes any word as a version, so `numpy scipy` and `python=3.x` would pass.
_NOT_A_VERSION = re.compile(r"^[\w.-]+ [A-Za-z]|,\s*[A-Za-z]+$|=\s*latest$|\d\.[xX]$")
_SLIPS = (
    (r"^([\w.-]+):(?=[A-Za-z])", r"\1::"),
    (r"^([\w.-]+) ?[:@] ?(?=\d)", r"\1="),
    (r"^(\S+) (?:-c|--channel) (\S+)$", r"\2::\1"),
)


def parse_conda_spec(text: str, origin: Origin = COMMAND_LINE) -> CondaRequirement:
    """Parse a match spec. A package's URL becomes a pin of its channel, version and build."""
    text = typos.tidy(text)
    if requirement := _parse(text, origin):
        return requirement
    if re.search(r"(?<![\w-])git\+|\.whl\b| @ |^-[efr] |^--|;.|\[[\w, -]+\]", text):
        raise typos.placeholder_error(text) or InputError(
            f"`{mask(text)}` is not a valid conda spec",
            "It is written as for pip: put it under `- pip:`, or give it with --pip.",
        )
    raise typos.explain(
        text,
        "conda spec",
        lambda candidate: _parse(candidate, origin) is not None,
        _SLIPS,
        "Write it like `numpy`, `numpy>=1.26,<2`, `numpy=1.26.4=BUILD` or `CHANNEL::numpy`.",
    )


def is_package_url(text: str) -> bool:
    return _PACKAGE_URL.fullmatch(text) is not None


def versions_overlap(ranges: Sequence[str]) -> bool:
    """Whether some version lies in all of these `CondaRequirement.version` values."""
    if len(ranges) == 1 and "," not in ranges[0]:
        return True
    from rattler import Version, VersionSpec
    from rattler.exceptions import InvalidVersionError, InvalidVersionSpecError

    # Ranges that overlap do so at one of their bounds or just above it.
    bounds = [bound.rstrip(".") for text in ranges for bound in re.findall(r"\w[\w.+!]*", text)]
    candidates = ["0", *bounds, *(f"{bound}.0.0.1" for bound in bounds)]
    try:
        specs = [VersionSpec(text) for text in ranges]
        return any(all(spec.matches(Version(each)) for spec in specs) for each in candidates)
    except (InvalidVersionError, InvalidVersionSpecError):
        return True


def _parse(text: str, origin: Origin) -> CondaRequirement | None:
    if plain := _PLAIN.fullmatch(text):
        return _plain_requirement(plain, origin)
    return _parse_with_rattler(text, origin)


def _plain_requirement(plain: re.Match[str], origin: Origin) -> CondaRequirement:
    """The commonest forms, for which importing rattler would be a fifth of `resolve --locked`."""
    version = plain["bounds"] or (plain["series"] and f"{plain['series']}.*")
    return CondaRequirement(
        name=plain["name"], text=plain[0], version=version, build=plain["build"], origin=origin
    )


def _parse_with_rattler(text: str, origin: Origin) -> CondaRequirement | None:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    if url := _PACKAGE_URL.fullmatch(text):
        text = "{channel}/{subdir}::{name}=={version}={build}".format_map(url.groupdict())
    channel, separator, rest = (
        text.rpartition("::") if "::" in text.split("[")[0] else ("", "", text)
    )
    if (
        not rest[:1].isascii()
        or not re.match(r"\w", rest)
        or re.search(r"[:/#]", rest.split("[")[0])
    ):
        return None
    rest = re.sub(r"(?<=[\w*]) ?= (?=[\w*]+$)", "=", rest) if rest.count("=") > 1 else rest
    # Before a build, rattler reads `==1.0.*` as exactly 1.0; conda reads it as a prefix.
    rest = re.sub(r"^([\w.-]+) ?== ?([\w.]+\*)[= ](?=[\w*])", r"\1 \2 ", rest)
    channel = normalise_channel(channel)
    text = f"{channel}{separator}{rest}"
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError:
        return None
    version, build = (None if part == "*" else part for part in (spec.version, spec.build))
    if (version and _NOT_A_VERSION.search(rest)) or (build and not _BUILD.fullmatch(build)):
        return None
    if bracketed := re.search(r"[\[, ]channel ?= ?['\"]?([^'\",\] ]+)", rest):
        channel = bracketed[1]
    return CondaRequirement(
        name=re.split(r"[^\w.-]", rest, maxsplit=1)[0].lower(),
        text=text,
        version=version,
        build=build,
        channel=re.sub(rf"/(?:{_SUBDIR})/?$", "", channel) or None,
        subdir=spec.subdir,
        origin=origin,
    )


def normalise_channel(channel: str) -> str:
    """A channel's owner is named without regard to case; URLs, paths and labels are not."""
    if ":" in channel or channel.startswith((".", "~")):
        return channel
    owner, slash, label = channel.partition("/")
    return f"{owner.lower()}{slash}{label}"
