"""Running git on a folder of our own."""

import os
import shutil
import subprocess
from pathlib import Path

from envforge.errors import OutsideError
from envforge.system.credentials import redact
from envforge.system.site_settings import export_network_settings

# Under a git hook these would point every command at the user's own repository.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def run_git(folder: Path, remote: str, *arguments: str) -> str:
    if not shutil.which("git"):
        raise OutsideError(
            f"git is needed to fetch {redact(remote)}, and is not installed.",
            "Install git, or run `envforge fetch --to FOLDER` on a machine that has it.",
        )
    export_network_settings()
    variables = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    done = subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env={"GIT_TERMINAL_PROMPT": "0", **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise OutsideError(
            redact(f"git {arguments[0]} failed for {remote}: {' '.join(done.stderr.split())}"),
            "Check the address, your network and git's credentials.",
        )
    return done.stdout
