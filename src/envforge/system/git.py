"""Running git on a folder of our own: `Git(settings, folder, remote).run("clone", ...)`."""

from dataclasses import dataclass
from pathlib import Path

from envforge.errors import OutsideError
from envforge.system import process
from envforge.system.credentials import redact
from envforge.system.settings import Settings, ambient

HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # TRANSITIONAL
_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class Git:
    settings: Settings
    folder: Path  # it must exist
    remote: str  # the repository's address, which errors name

    def run(self, *arguments: str) -> str:
        """What git printed. Any failure is an OutsideError."""
        # A fetched folder may come from another account.
        command = ["git", "-c", f"safe.directory={self.folder}", *arguments]
        variables = self.settings.child_environment()
        try:
            done = process.run(command, variables, folder=self.folder, seconds=_TIMEOUT_SECONDS)
        except FileNotFoundError as error:
            raise OutsideError(
                f"git is needed to fetch {redact(self.remote)}, and is not installed.",
                "Install git, or run `envforge fetch --to FOLDER` on a machine that has it.",
            ) from error
        if done.code:
            said = "no end in an hour" if done.timed_out else " ".join(done.stderr.split())
            raise OutsideError(
                redact(f"git {arguments[0]} failed for {self.remote}: {said}"),
                "Check the address, the commit, your network and git's credentials.",
            )
        return done.stdout


def run_git(folder: Path, remote: str, *arguments: str) -> str:  # TRANSITIONAL
    return Git(ambient(), folder, remote).run(*arguments)
