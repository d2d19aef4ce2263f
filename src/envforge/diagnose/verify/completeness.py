"""Whether an environment that envforge made holds all that its lock says is to be built."""

import shlex
from pathlib import Path

from envforge.diagnose.verify.report import Outcome, failed, passed
from envforge.errors import InputError

_OWN_FOLDER = Path("conda-meta", "envforge")


def check_source_builds(prefix: Path) -> Outcome | None:
    """Probes find only what is installed, so a build that never ran would go unnoticed."""
    folder = prefix / _OWN_FOLDER
    if not any(folder.glob("build/*.sh")):
        return None
    # Slow to import, and most environments have no builds.
    from envforge.lock.conda_lock import read_lock
    from envforge.matrix.installed import read_prefix
    from envforge.model.lock import LOCK_FILENAME
    from envforge.model.package import normalize

    try:
        builds = read_lock(folder / LOCK_FILENAME).source_builds
        present = {normalize(one.package.name) for one in read_prefix(prefix).installed}
    except InputError as error:
        return failed(error.message)
    if unbuilt := [one.name for one in builds if normalize(one.name) not in present]:
        command = shlex.join(["envforge", "build", str(folder), "-p", str(prefix)])
        return failed(f"not built yet: {', '.join(unbuilt)}\nRun {command}")
    return passed(f"installed: {', '.join(one.name for one in builds)}") if builds else None
