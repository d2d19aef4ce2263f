from pathlib import Path

import pytest

from envforge.spec.load import load_request

PLAIN = """\
name: lab  # Ångström
channels:
  - conda-forge
dependencies:
  - python=3.10
  - pip:
    - tool==1.0
  - numpy
"""


def texts(entries):
    return [entry.text for entry in entries]


def test_every_section(read):
    request = read(
        "env/environment.yml",
        """
        channels: [conda-forge, defaults, nodefaults]
        dependencies:
          - pip:
            - -f https://example.org/wheels.html
            - first
          - lab::solver >= 2, <3
          - pip:
            - second[extra]  # why
          - run_constrained:
            - numpy<2
        variables:
          VERSION: 3.10
        prefix: /opt/envs/lab
        name: lab
        """,
    )
    assert request.problems == ()
    assert (request.name, request.channels) == ("lab", ("conda-forge", "defaults"))
    assert [(spec.channel, spec.origin.line) for spec in request.conda] == [("lab", 6)]
    assert texts(request.pip) == ["first", "second[extra]"]
    assert texts(request.conda_constraints) == ["numpy<2"]
    assert request.find_links == ("https://example.org/wheels.html",)
    assert request.variables == (("VERSION", "3.10"),)
    assert texts(request.skipped) == ["prefix:"]


@pytest.mark.parametrize(
    "raw",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("  ", "\t").encode(),
        PLAIN.replace("    ", "\t").encode(),
        PLAIN.replace("- ", "-\t").encode(),
        PLAIN.replace(" ", "\u00a0").encode(),
        PLAIN.upper().encode(),
        f"```yaml\n{PLAIN}```\n".encode(),
        f"---\n{PLAIN}---\n".encode(),
    ],
    ids=[
        "crlf-bom",
        "utf-16",
        "cp1252",
        "tabs",
        "some-tabs",
        "inner-tabs",
        "no-break",
        "upper",
        "fenced",
        "documents",
    ],
)
def test_how_the_file_was_saved_changes_nothing(raw):
    Path("env.yml").write_bytes(raw)
    request = load_request([Path("env.yml")])
    assert request.problems == ()
    assert request.channels == ("conda-forge",)
    assert [spec.name for spec in request.conda] == ["python", "numpy"]
    assert [entry.name for entry in request.pip] == ["tool"]


@pytest.mark.parametrize(
    ("platform", "conda", "pip"),
    [
        ("linux-64", ["a", "c", "d", "f", "h"], ["p"]),
        ("linux-aarch64", ["a", "d", "f", "h"], ["p"]),
        ("win-64", ["b", "e", "g", "h"], ["p", "q"]),
    ],
)
def test_selectors(read, platform, conda, pip):
    request = read(
        "env.yml",
        """
        dependencies:
          - a  # [linux]
          - b  # only there [win]
          - c  # [unix and not aarch64]
          - sel(unix): d
          - sel(win): e
          - if: linux
            then: f
            else: [g]
          - h  # needed by tool[extra]
          - pip:
            - p
          - pip:  # [win]
            - q
        """,
        platform=platform,
    )
    assert (texts(request.conda), texts(request.pip), request.problems) == (conda, pip, ())
    assert request.skipped


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("dependencies:\n  - a\n  - b=>1", 3, "`b>=1`"),
        ("dependencies:\n  - a\n  - @EXTRA@", 3, "placeholder @EXTRA@"),
        ("dependencies:\n  - {{ compiler }}", 2, "placeholder {{ compiler }}"),
        ("dependencies:\n  - a\n  -b\n  - c", 3, "`- b`"),
        ("dependencies:\n  - a\n    - b", 2, "indentation"),
        ("dependencies:\n  - pip\n    - b", 2, "`- pip:`"),
        ("dependencies:\n  - pip\n    - --pre\n    - b", 2, "`- pip:`"),
        ("dependencies:\n  - numpy: 1.26", 2, "`numpy==1.26`"),
        ("dependencies:\n  - lab:: a", 2, "`lab::a`"),
        ("dependencies:\n  - cran:\n    - a", 2, "not a section"),
        ("name: a\ndependancies:\n  - a", 2, "`dependencies:`"),
        ("dependencies:\n  - 'a\n  - b", 2, "not valid YAML"),
        ("dependencies: [a]\nvariables:\n  A B: 1", 3, "not a valid variable"),
        ("version: 1\nmetadata: {}\npackage: []", 1, "envforge check"),
        ("- a\n- b", 1, "no `dependencies:`"),
        ("# nothing", None, "empty"),
        ("dependencies: " + "[" * 500 + "]" * 500, 1, "nested"),
    ],
)
def test_errors_name_the_line_and_the_likely_meaning(read, text, line, words):
    [error] = [one for one in read("env.yml", text).problems if one.severity == "error"]
    assert error.origin.line == line
    assert words in f"{error.message} {error.hint}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dependencies: [a]\nowner: me", "unknown key `owner:`"),
        ("dependencies: [a]\ndependencies: [b]", "both are read"),
        ("dependencies: [a]\npip: [b]", "outside `dependencies:`"),
        ("dependencies:\n- pip:\n- a", "`pip:` is empty"),
        ("dependencies:\n- a  # [py<38]", "`a` is kept"),
        ("dependencies: [a]\nplatforms: [osx-64]", "written for osx-64"),
        ("dependencies: [a]\nchannels: [pytorch]", "retired"),
    ],
)
def test_warnings(read, text, words):
    request = read("env.yml", text)
    [problem] = request.problems
    assert (problem.severity, request.conda[0].name) == ("warning", "a")
    assert words in problem.message


def test_aliases_are_followed_but_cannot_blow_up(read):
    assert texts(read("env.yml", "x: &x [a, b]\ndependencies: [*x, c]").conda) == ["a", "b", "c"]
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 10)]
    [problem] = read("env.yml", "\n".join(["k0: &k0 a", *levels, "dependencies: *k9"])).problems
    assert "expands" in problem.message


@pytest.mark.parametrize(
    ("pins", "prefix", "expected"),
    [
        ("a=1=h1_0, b=2=h2_0, ucrt=10=h3_0", "", "win-64"),
        ("a=1, b=2, vs2015_runtime=14", "", "win-64"),
        ("a=1=h1_0", "C:\\envs\\lab", "win-64"),
        ("a=1=h1_0, b=2=h2_0, libblas=3=16_osx64_openblas", "", "osx-64"),
        ("a=1=h1_0, b=2=py310hca03da5_0", "/Users/me/envs/lab", "osx-arm64"),
        ("a=1, mkl=2, libcxx=14", "", "osx-64"),
        ("a=1, b=2, ld_impl_linux-aarch64=2.40", "", "linux-aarch64"),
        ("a=1=h1_0, libcxx=14=h2_0, libgcc-ng=12=h3_0", "/Users/me/envs/lab", None),
        ("python=3.10, numpy", "C:\\envs\\lab", None),
    ],
)
def test_exports_from_other_platforms(read, pins, prefix, expected):
    request = read("env.yml", f"dependencies: [{pins}]\nprefix: {prefix}")
    assert request.foreign_platform == expected
    assert texts(request.conda) == pins.split(", ")
    assert len(request.problems) == bool(expected)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("name: a\ndependencies: 3", 2, "`dependencies:` must hold a list"),
        ("dependencies:\n  pip: [a]", 1, "`dependencies:` must hold a list"),
        ("dependencies: [a]\nchannels: conda-forge", 2, "`channels:` must hold a list"),
        ("dependencies:\n- a\n- pip: b", 3, "`pip:` must hold a list"),
        ("dependencies:\n- python\n- 3.10", 3, "`3.10` is a number, not a package"),
        ("dependencies:\n- pip:\n  - 3", 3, "`3` is a number, not a package"),
    ],
)
def test_what_is_no_list_of_packages_is_an_error_at_its_line(read, text, line, message):
    [problem] = read("env.yml", text).problems
    assert (problem.severity, problem.origin.line, problem.message) == ("error", line, message)


def test_a_secret_for_another_platform_is_not_quoted(read):
    text = "dependencies: [a]\nvariables:\n  GH_PAT: abcdef123  # [win]"
    assert [one.text for one in read("env.yml", text).skipped] == ["GH_PAT: ****"]
