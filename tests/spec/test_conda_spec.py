import pytest
from hypothesis import given
from hypothesis import strategies as st
from rattler import MatchSpec

from envforge.engines.match_spec import versions_overlap
from envforge.errors import InputError
from envforge.spec.conda_spec import parse_conda_spec


@pytest.mark.parametrize(
    ("text", "name", "version", "build"),
    [
        ("pytorch=2.5.1", "pytorch", "2.5.1.*", None),
        ("a=1.0=build", "a", "==1.0", "build"),
        ("pytorch=*=cuda*", "pytorch", None, "cuda*"),
        ("python 3.10.*", "python", "3.10.*", None),
        ("sysroot_linux-64 2.17", "sysroot_linux-64", "==2.17", None),
        ("x >= 2.0, <3", "x", ">=2.0,<3", None),
        ("x ~=8.2.0", "x", "~=8.2.0", None),
        ("x *", "x", None, None),
        ("NumPy<2", "numpy", "<2", None),
        ("tzdata=2022g=h1_0", "tzdata", "==2022g", "h1_0"),
        ("bundle=custom=py37_1", "bundle", "==custom", "py37_1"),
        ("_mutex=1=0", "_mutex", "==1", "0"),
        ("x[version='>=1',build=b*]", "x", ">=1", "b*"),
        ("graph-cuda11.1", "graph-cuda11.1", None, None),
    ],
)
def test_spelling_is_kept(text, name, version, build):
    spec = parse_conda_spec(text)
    assert (spec.text, spec.name, spec.version, spec.build) == (text, name, version, build)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [("x==1.0.*=b", "x 1.0.* b"), ("x = 1.0 = b", "x ==1.0 b"), ("x\u00a0>=\t1\u200b", "x >=1")],
)
def test_what_rattler_would_misread_is_respelt(text, meaning):
    assert str(MatchSpec(parse_conda_spec(text).text)) == meaning


@pytest.mark.parametrize(
    ("text", "channel"),
    [
        ("Lab::x=1", "lab"),
        ("lab/label/RC::x", "lab/label/RC"),
        ("lab/linux-64::x", "lab"),
        ("x[channel=lab]", "lab"),
        ("https://example.org/lab::x", "https://example.org/lab"),
        ("https://example.org/lab/noarch/x-1.0-b_0.conda", "https://example.org/lab"),
    ],
)
def test_channel(text, channel):
    spec = parse_conda_spec(text)
    assert (spec.name, spec.channel) == ("x", channel)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("x=>2019.1", "`x>=2019.1`"),
        ("x =<3", "`x <=3`"),
        ("x>=1 <2", "`x>=1,<2`"),
        ("x>=1.5<2", "`x>=1.5,<2`"),
        ("x\u22651", "`x>=1`"),
        ("python=3.x", "`python=3.*`"),
        ("python=latest", "`python`"),
        ("lab:x", "`lab::x`"),
        ("x -c lab", "`lab::x`"),
        ("numpy scipy", "own line"),
        ("x[extra]", "pip"),
        ("git+https://example.org/x.git", "pip"),
        ("x @X_VERSION@", "Replace @X_VERSION@"),
        ("x=${VERSION}", "Replace ${VERSION}"),
        ("conda install x", "only its packages"),
        ("<<<<<<< HEAD", "merge"),
        ("", "Write it like"),
    ],
)
def test_errors_give_the_likely_meaning(text, advice):
    with pytest.raises(InputError) as caught:
        parse_conda_spec(text)
    assert advice in caught.value.hints[0]


@given(st.text("ab1.*=<>!~,| :[]/@#é", max_size=14))
def test_whatever_is_accepted_names_the_same_package_to_rattler(text):
    try:
        spec = parse_conda_spec(text)
    except InputError as error:
        assert error.hints
    else:
        assert MatchSpec(spec.text).name.normalized == spec.name


@pytest.mark.parametrize(
    ("ranges", "overlap"),
    [
        (["3.10.*", ">3.10.2"], True),
        ([">1,<2", "!=1.5"], True),
        (["<2", "<1"], True),
        (["3.10.*", "3.11.*"], False),
        ([">=2,<1"], False),
    ],
)
def test_overlap(ranges, overlap):
    assert versions_overlap(ranges) is overlap
