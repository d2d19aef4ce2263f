"""The builds of the tracked packages that the channels and indexes offer today."""

from collections.abc import Sequence

from envforge.data import load_facts
from envforge.engines.conda import CondaChannels
from envforge.model.package import Package, normalize, version_key
from envforge.model.profile import kernel_holder, profile_of
from envforge.model.sources import Sources
from envforge.sources.indexes import PipIndexes, wheel_glibc


def tracked_builds(
    sources: Sources, platforms: Sequence[str], names: Sequence[str] = ()
) -> list[Package]:
    """`names` replaces the tracked packages; each is looked for in both ecosystems."""
    tracked = load_facts("tracked")
    conda_names = [name.lower() for name in names] or tracked["conda"]
    pip_names = [normalize(name) for name in names] or list(tracked["pip"])
    indexes = PipIndexes(sources)
    builds = []
    for platform in platforms:
        channels = CondaChannels(sources, platform)
        channels.load(conda_names, recursive=False)
        builds += [
            build
            for name in conda_names
            for build in channels.builds(name)
            if profile_of(build).uses_cuda and not kernel_holder(build)
        ]
        builds += [
            wheel
            for name in pip_names
            for wheel in indexes.builds(name)
            if wheel.platform == platform
            and wheel_glibc(wheel, platform)
            and version_key(wheel.version) >= version_key(tracked["pip"].get(name, "0"))
            and not version_key(wheel.version).is_prerelease
        ]
    return builds
