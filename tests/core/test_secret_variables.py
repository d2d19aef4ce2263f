"""A variable that `resolve` keeps out of the lock as a secret is not printed by `lint`."""

from pathlib import Path

import pytest

from support import lab

SECRET = "correct-horse-battery"
NAMES = [
    *("GH_PAT", "PAT", "gh_pat", "DB_PASSWD", "PASSWD", "DB_PASSWORD", "HF_TOKEN"),
    *("CLIENT_SECRET", "WANDB_API_KEY", "OPENAI_APIKEY", "AWS_ACCESS_KEY", "SSH_PRIVATE_KEY"),
]


def write_spec(variables):
    Path("spec.yml").write_text(f"dependencies: [python]\nvariables: {variables}\n")


@pytest.mark.parametrize("flags", [(), ("--json",)], ids=["text", "json"])
@pytest.mark.parametrize("name", NAMES)
def test_lint_hides_the_value(envforge, name, flags):
    write_spec({name: SECRET, "DATA_PATH": "/scratch/data"})
    shown = envforge("lint", "spec.yml", *flags)
    assert shown.code == 0
    assert name in shown.out + shown.err
    assert "/scratch/data" in shown.out
    assert SECRET not in shown.out + shown.err


def test_resolve_takes_the_same_names_for_secrets(world):
    write_spec(dict.fromkeys(NAMES, SECRET) | {"DATA_PATH": "/scratch/data"})
    done = world.resolve("-f", "spec.yml", "--cpu")
    written = b"".join(lab.files_in("locks").values()).decode()
    assert (done.code, "/scratch/data" in written) == (0, True)
    assert SECRET not in written + done.out + done.err
