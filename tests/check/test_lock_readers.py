"""Reading the locks of other tools, apart from judging them."""

from pathlib import Path

import pytest

from envforge.errors import InputError
from envforge.lock.conda_lock import NewerFormat
from envforge.lock.earlier import read_earlier
from envforge.lock.formats import Format, open_lock
from envforge.lock.listing import Choice
from envforge.model.platform import Platform
from envforge.model.release import Release

FILES = "https://example.org/files"
PIXI = f"""version: 6
environments:
  default:
    packages:
      linux-64:
      - conda: {FILES}/linux-64/python-3.11.9-0.conda
      - pypi: {FILES}/tool-1-py3-none-any.whl
packages:
- conda: {FILES}/linux-64/python-3.11.9-0.conda
- pypi: {FILES}/tool-1-py3-none-any.whl
  name: tool
  version: '1'
  requires_dist: ["six", "torch ; MARKER"]
"""
REQUIREMENTS = "tool==1\nsix==1\n    # via tool\ntorch==2 ; MARKER\n    # via tool\n"
PYLOCK = "lock-version = '1.0'\ncreated-by = 'a'\n" + "".join(
    f"[[packages]]\nname = '{name}'\n{more}\n"
    f"wheels = [{{url = '{FILES}/{name}-1-py3-none-any.whl', hashes = {{md5 = '0'}}}}]\n"
    for name, more in (
        ("tool", "dependencies = [{name = 'six'}, {name = 'torch'}]"),
        ("six", ""),
        ("torch", 'marker = "MARKER"'),
    )
)
CONDA_LOCK = f"""version: 1
metadata: {{platforms: [linux-64], channels: [conda-forge]}}
package:
- name: a
  version: '1'
  manager: conda
  platform: linux-64
  url:
    {FILES}/linux-64/a-1-h0.conda
"""


def opened(text):
    Path("conda-lock.yml").write_text(text)
    return open_lock(Path("conda-lock.yml"))


@pytest.mark.parametrize("text", [PIXI, REQUIREMENTS, PYLOCK], ids=["pixi", "pip", "pylock"])
@pytest.mark.parametrize(
    ("marker", "needs"),
    [
        ("sys_platform == 'linux'", {"six", "torch"}),
        ("sys_platform == 'darwin'", {"six"}),
        ("platform_machine == 'aarch64'", {"six"}),
        ("python_version < '3.10'", {"six"}),
    ],
)
def test_only_what_applies_is_a_dependency(text, marker, needs):
    file = opened(text.replace("MARKER", marker))
    python = Release(3, 11) if "--python" in file.format.flags else None
    [listing] = file.listings(Choice(platform=Platform.LINUX_64, python=python))
    found = {p.name: p.dependency_names for p in listing.packages}
    found |= {pin.name: set(pin.depends or ()) for pin in listing.pins}
    assert found["tool"] == needs


def test_a_conda_lock_may_wrap_its_urls_and_name_its_channels_bare():
    file = opened(CONDA_LOCK)
    lock = file.conda_lock()
    assert (file.format, lock.channels) == (Format.CONDA_LOCK, ("conda-forge",))
    assert str(lock.packages[0]) == "a 1 h0"


def test_a_flag_that_the_format_does_not_take_is_refused():
    with pytest.raises(InputError, match="--extra has nothing to choose from"):
        opened(CONDA_LOCK).listings(Choice(extras=("gpu",)))


def test_only_a_later_format_stops_resolve_from_replacing_a_lock():
    opened(CONDA_LOCK.replace("version: 1", "version: 2"))
    with pytest.raises(NewerFormat):
        read_earlier(Path(), "linux-64", [])
    opened(CONDA_LOCK.replace("name: a", "name: cannot read").replace("manager", "other"))
    warnings = []
    assert (read_earlier(Path(), "linux-64", warnings), len(warnings)) == (None, 1)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (PIXI.replace("name: tool", "name:"), "it lacks 'name'"),
        (
            CONDA_LOCK.replace("{platforms", "{custom_metadata: {envforge.name: a}, platforms"),
            "envforge.name is malformed",
        ),
    ],
)
def test_a_damaged_lock_is_refused_by_the_part_at_fault(text, fault):
    with pytest.raises(InputError, match=fault):
        opened(text).listings(Choice())
