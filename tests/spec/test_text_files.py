from pathlib import Path

import pytest

from envforge.spec.load import load_request
from envforge.system.yamlfile import load_plain


def texts(entries):
    return [entry.text for entry in entries]


def test_options_comments_and_continuations(read, tmp_path):
    request = read(
        "requirements.txt",
        f"""
        -i https://example.org/simple  # ours
        --extra-index-url=https://example.org/cu118
        -f wheels
        --pre --no-index
        --only-binary :all: --no-binary a,b
        torch==2.1.0+cu118 \\
            --hash=sha256:{"a" * 64} \\
            --hash=sha256:{"b" * 64}
            # via tool
        tool; python_version < "3.12"
        """,
    )
    assert request.problems == ()
    assert request.index_url == "https://example.org/simple"
    assert request.extra_index_urls == ("https://example.org/cu118",)
    assert request.find_links == (str(tmp_path / "wheels"),)
    assert (request.prereleases, request.no_index) == (True, True)
    assert (request.only_binary, request.no_binary) == ((":all:",), ("a", "b"))
    assert texts(request.pip) == ["torch==2.1.0+cu118", 'tool; python_version < "3.12"']
    assert [(len(one.hashes), one.origin.line) for one in request.pip] == [(2, 6), (0, 10)]


def test_includes_are_relative_to_their_file_and_paths_to_the_project(read, write, tmp_path):
    write("lab/pyproject.toml", "")
    write("lab/more/base.txt", "a\n-c pins.txt\n-e .")
    write("lab/more/pins.txt", "b<2")
    request = read("lab/env.yml", "dependencies:\n- pip:\n  - -r file:more/base.txt")
    assert request.problems == ()
    assert texts(request.pip) == ["a", str(tmp_path / "lab")]
    assert request.pip[1].editable
    assert texts(request.pip_constraints) == ["b<2"]
    assert [path.name for path in request.files] == ["env.yml", "base.txt", "pins.txt"]


def test_a_requirements_folder_belongs_to_the_project_above(read, tmp_path):
    assert texts(read("lab/requirements/dev.txt", "-e .").pip) == [str(tmp_path / "lab")]


@pytest.mark.parametrize(
    ("line", "severity", "words"),
    [
        ("-r requirements.txt", "error", "includes itself"),
        ("-r absent.txt", "error", "Cannot read absent.txt"),
        ("-r https://example.org/more.txt", "error", "without the network"),
        ("--extra-index_url https://example.org", "error", "`--extra-index-url`"),
        ("--find-links", "error", "no value"),
        ("-f https://example.org/torch-@TORCH@.html", "error", "placeholder"),
        ("pip install a --user", "error", "is a command"),
        ("b=1.0", "error", "`b==1.0`"),
        ("--no-binary=b b", "warning", "read as a requirement"),
        ("b --no-deps", "warning", "--no-deps is not applied"),
        ("b -f https://example.org/wheels", "warning", "read as --find-links"),
        ("-e git+https://example.org/b.git#egg=b", "warning", "not installed as editable"),
        ("b @ file:///absent/b_1/work", "warning", "write just `b`"),
        ("git+https://${ABSENT_TOKEN}@example.org/b.git", "warning", "ABSENT_TOKEN is not set"),
        ("pywin32==306", "warning", "meant for Windows"),
    ],
)
def test_problems(read, line, severity, words):
    request = read("requirements.txt", f"a==1\n{line}\nz")
    [problem] = request.problems
    assert (problem.severity, problem.origin.line) == (severity, 2)
    assert words in f"{problem.message} {problem.hint}"
    assert {"a", "z"} <= {entry.name for entry in request.pip}


@pytest.mark.parametrize(
    ("name", "text", "is_conda"),
    [
        ("conda_requirements.txt", "numpy\npytorch >= 2.0", True),
        ("requirements.txt", "numpy\npytorch >= 2.0", False),
        ("requirements.txt", "python=3.10\nnumpy", True),
        ("requirements.txt", "lab::tool\nnumpy==1.26", True),
        ("requirements.txt", "torch\nnumpy=1.26", False),
        ("non-conda.txt", "numpy", False),
        ("secondary.txt", "numpy", False),
        ("after_conda.txt", "tool[extra]\nnumpy", False),
    ],
)
def test_which_side_a_text_file_is_for(read, name, text, is_conda):
    request = read(name, text)
    assert (bool(request.conda), bool(request.pip)) == (is_conda, not is_conda)
    assert any("read as conda" in problem.message for problem in request.problems) == is_conda


@pytest.mark.parametrize(
    "text",
    [
        "# $ conda create --name <env> --file <this file>\na=1.0=h1_0\nb=2.0=pypi_0",
        "# Name  Version  Build  Channel\na  1.0  h1_0  lab\nb  2.0  pypi_0  pypi",
    ],
)
def test_conda_listings_give_pips_packages_to_pip(read, text):
    request = read("packages.txt", text)
    assert [(one.name, one.version, one.build) for one in request.conda] == [("a", "==1.0", "h1_0")]
    assert (texts(request.pip), request.problems) == (["b==2.0"], ())


def test_explicit_list(read):
    request = read(
        "spec.txt",
        f"""
        # platform: osx-arm64
        @EXPLICIT
        https://example.org/lab/osx-arm64/my-tool-1.0-h1_0.tar.bz2#{"a" * 32}
        """,
    )
    [spec] = request.conda
    assert (spec.name, spec.version, spec.build) == ("my-tool", "==1.0", "h1_0")
    assert request.channels == ("https://example.org/lab",)
    assert request.foreign_platform == "osx-arm64"


def test_an_included_file_is_read_once(write):
    write("base.txt", "a")
    request = load_request([write("one.txt", "-r base.txt"), write("two.txt", "-r base.txt")])
    assert (texts(request.pip), request.problems) == (["a"], ())


def test_a_wheel_folder_may_start_at_home(read, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert read("requirements.txt", "-f ~/wheels\nnumpy").find_links == ("/home/me/wheels",)


@pytest.mark.parametrize(
    ("name", "text", "severity", "hint"),
    [
        ("r.txt", "-i pypi.example.org/simple\na", "error", "https://pypi.example.org/simple"),
        ("r.txt", "pkg_resources==0.0.0", "warning", "remove it"),
        ("r.txt", "python-graphviz==0.20", "warning", "`graphviz`"),
        ("e.yml", "channels:\n- conda-forge,bioconda\ndependencies: [a]", "error", "each line"),
    ],
)
def test_what_would_fail_only_at_the_registry(read, name, text, severity, hint):
    (problem,) = read(name, text).problems
    assert problem.severity == severity
    assert hint in problem.hint


def test_a_pin_may_list_a_hash_for_each_of_many_wheels(read):
    hashes = "".join(f" \\\n    --hash=sha256:{number:064x}" for number in range(200))
    request = read("r.txt", f"numpy==2.1.0{hashes}")
    assert (request.problems, len(request.pip[0].hashes)) == ((), 200)


def test_plain_yaml_keeps_every_scalar_as_text():
    text = "a: &x [1, {b: 3.10}]\nc: *x\nd: null\ne: 'null'"
    same = ["1", {"b": "3.10"}]
    assert load_plain(text, Path("f")) == {"a": same, "c": same, "d": "", "e": "null"}
