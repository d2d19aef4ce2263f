"""Locks with source builds, and tiny projects for them to build."""

import hashlib
import io
import subprocess
import tarfile
from pathlib import Path

from envforge.build.recipes import Recipes
from envforge.build.script import render_scripts
from envforge.compat.environment import FrameworkBuild
from envforge.lock.conda_lock import render_lock
from envforge.model.lock import Lock, Provenance, packages_digest
from envforge.model.package import Package
from envforge.model.platform import Platform
from envforge.model.policy import Policy
from envforge.model.release import Capability, Release
from envforge.model.target import Gpu, Target
from envforge.model.toolkits import Toolkit

TINYOPS = Path(__file__).parents[1] / "build" / "projects" / "tinyops"


def target(*capabilities, cuda="12.2", glibc="2.99", platform="linux-64"):
    """With no GPU, a CPU target. The default glibc suits whatever machine runs the tests."""
    parsed = map(Capability.parse, capabilities)
    return Target(
        gpus=tuple(Gpu(capability.arch, capability) for capability in parsed),
        cuda=Release.parse(cuda) if capabilities else None,
        glibc=Release.parse(glibc),
        platform=Platform(platform),
    )


def conda(name, version, build="0"):
    url = f"https://example.invalid/channel/linux-64/{name}-{version}-{build}.conda"
    digest = hashlib.sha256(url.encode()).hexdigest()
    return Package(manager="conda", name=name, version=version, build=build, url=url, sha256=digest)


def torch_build(version, cuda, manager="conda"):
    package = Package(manager=manager, name="torch", version=version)
    toolkit = Toolkit.parse(cuda) if cuda else None
    return FrameworkBuild(package, Release.parse(version), toolkit, True, is_cpu=not cuda)


def source(name, version, url, sha256=None):
    return Package(manager="pip", name=name, version=version, url=url, sha256=sha256)


def archive(folder, name, files, version="1.0"):
    path = folder / f"{name}-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as tar:
        for file, text in files.items():
            entry = tarfile.TarInfo(f"{name}-{version}/{file}")
            entry.size = len(text.encode())
            tar.addfile(entry, io.BytesIO(text.encode()))
    return source(name, version, path.as_uri(), hashlib.sha256(path.read_bytes()).hexdigest())


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *arguments]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder, files):
    """Returns the commit's hash."""
    git(write_files(folder, files), "init", "--quiet")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message", "files")
    return git(folder, "rev-parse", "HEAD")


def make_lock(sources, machine, packages=(), toolchain="conda"):
    provenance = Provenance(
        target=machine,
        policy=Policy(),
        request_digest="0",
        packages_digest=packages_digest([*packages, *sources]),
        toolchain=toolchain,
    )
    return Lock(
        platform=machine.platform,
        name="test",
        packages=tuple(packages),
        source_builds=tuple(sources),
        provenance=provenance,
    )


def write_lock(lock, *recipe_texts, torch=None, folder=Path("locks")):
    """Writes what resolve would, from the shipped recipes and these."""
    own = {f"{number}.toml": text for number, text in enumerate(recipe_texts)}
    recipes = Recipes.load([write_files(Path("own-recipes"), own)] if own else [])
    scripts = {f"build/{name}": text for name, text in render_scripts(lock, recipes, torch).items()}
    write_files(folder, {"conda-lock.yml": render_lock(lock), **scripts})
    for name in scripts:
        (folder / name).chmod(0o755)
    return folder


def python_output(prefix, code):
    command = [prefix / "bin" / "python", "-c", code]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
