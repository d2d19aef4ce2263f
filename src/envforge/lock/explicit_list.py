"""The list of URLs that `conda list --explicit` and `conda-lock --kind explicit` write."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urldefrag

from envforge.errors import InputError
from envforge.lock.listing import Choice, Listing, Pin, as_location
from envforge.lock.pinned_requirements import pins_for, pip_pins
from envforge.lock.reader import LockText, wrong_platform
from envforge.model.package import Package, parse_conda_filename
from envforge.model.release import Release
from envforge.model.request import Origin
from envforge.spec.draft import Draft
from envforge.spec.load import require_valid
from envforge.spec.requirements_txt import logical_lines
from envforge.system.credentials import mask

# conda-lock keeps its pip packages in comments, and installs them from there.
_PIP_COMMENT = re.compile(r"# pip (\S+ *(?:@|===?).*)")


def read_listings(source: LockText, choice: Choice) -> list[Listing]:
    text, path = source.text, source.path
    pins = [
        _pin(line, path, number)
        for number, line in logical_lines(text)
        if line.upper() != "@EXPLICIT"
    ]
    platforms = {file.platform for pin in pins for file in pin.files or ()} - {choice.platform}
    if foreign := [name for name in platforms if re.match(r"(linux|osx|win)-", name)]:
        raise wrong_platform(path, choice.platform, sorted(foreign))

    draft = Draft(choice.platform)
    for number, line in enumerate(text.split("\n"), start=1):
        if comment := _PIP_COMMENT.fullmatch(line.strip()):
            draft.add_pip(comment[1], Origin(str(path), number), path.parent)
    request = require_valid(draft.finish())
    python = next((Release.parse(pin.version) for pin in pins if pin.name == "python"), None)
    return [
        Listing(python=python, pins=(*pins, *pins_for(pip_pins(request), choice.platform, python)))
    ]


def _pin(line: str, path: Path, number: int) -> Pin:
    location, hash_sign, digest = os.path.expandvars(line).partition("#")
    try:
        file = _conda_file(as_location(location.strip(), path) + hash_sign + digest)
    except ValueError as error:
        raise InputError(
            f"{path}:{number}: `{mask(line)[:200]}` is not the URL of a conda package.",
            "Write the list again with `conda list --explicit`.",
        ) from error
    return Pin(
        manager="conda",
        name=file.name,
        text=f"{file.name}=={file.version}={file.build}",
        version=file.version,
        build=file.build,
        channel=file.url.rsplit("/", 2)[0],
        files=(file,),
    )


def _conda_file(url: str) -> Package:
    """The build that a URL names, with the hash after its `#`. Raises ValueError."""
    url, fragment = urldefrag(url)
    if not (named := parse_conda_filename(unquote(url).rpartition("/")[2])):
        raise ValueError(url)
    digest = fragment.lower().removeprefix("sha256:").removeprefix("sha256=")
    return Package(
        manager="conda",
        name=named.name.lower(),
        version=named.version,
        build=named.build,
        url=url,
        sha256=digest if len(digest) == 64 else None,
        md5=digest if len(digest) == 32 else None,
    )
