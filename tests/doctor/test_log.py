import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import textwrap
import tracemalloc

import pytest

from envforge.diagnose.doctor import log_blocks
from envforge.diagnose.doctor.log import diagnose_log

ERROR = "RuntimeError: The NVIDIA driver on your system is too old (found version 11080)."
NO_CODE = "GPU with CUDA capability {} is not compatible with the current PyTorch installation."


def findings_in(data):
    raw = data.encode() if isinstance(data, str) else data
    return diagnose_log(io.BytesIO(raw), "log").findings


def test_text_and_json_name_the_line_cause_and_fix(envforge, tmp_path):
    (tmp_path / "job.out").write_text(f"start\n{ERROR}\n")
    text, data = (
        envforge("doctor", "--log", "job.out"),
        envforge("doctor", "--log=job.out", "--json"),
    )
    [finding] = data.json["findings"]
    assert (text.code, data.code) == (1, 1)
    assert f"line 2: {ERROR}" in text.out
    assert (finding["code"], finding["quote"]) == ("driver-too-old", ERROR)
    assert "envforge resolve -f environment.yml --fix --cuda 11.8" in finding["fix"]


def test_a_healthy_log_on_standard_input_exits_0():
    command = [sys.executable, "-m", "envforge", "doctor", "--log", "-", "--json"]
    done = subprocess.run(command, input="epoch 1 cuda:0\n", capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["findings"]) == (0, [])


@pytest.mark.parametrize("prefix", ["[rank{0}]: ", "{0:2}: ", "[1,{0}]<stderr>: ", "node{0} | "])
def test_a_line_from_many_ranks_is_one_finding(prefix):
    [finding] = findings_in("".join(f"{prefix.format(rank)}{ERROR}\n" for rank in range(256)))
    assert (finding.line, finding.count) == (1, 256)


def test_two_gpus_are_two_findings_and_a_vaguer_message_adds_none():
    lines = ["no kernel image is available", NO_CODE.format("sm_90"), NO_CODE.format("sm_120")]
    first, second = findings_in("\n".join(lines))
    assert "--gpu sm_90" in first.command
    assert "--gpu sm_120" in second.command


@pytest.mark.parametrize(
    "data",
    [
        ERROR.encode("utf-16"),
        ERROR.encode("utf-16-le"),
        ERROR.encode("utf-16-be"),
        ERROR.encode("utf-32"),
        bytes(100) + ERROR.encode(),
        ERROR.encode("utf-8-sig"),
        b"caf\xe9 \0\xff\r\n" + ERROR.encode(),
        gzip.compress(ERROR.encode(), mtime=0),
        bz2.compress(ERROR.encode()),
        lzma.compress(ERROR.encode()),
        ERROR.replace("too old", "\x1b[1;31mtoo\x1b[0m old"),
        ERROR.replace(" ", "\N{NO-BREAK SPACE}"),
        " 10%\r 20%\r" + ERROR,
        "\n".join(f"[rank0]:   {line}" for line in textwrap.wrap(ERROR, 33)),
        "\n".join(f"> {line}" for line in textwrap.wrap(ERROR, 20)),
        "\n".join([ERROR[:45], ERROR[45:]]),
        json.dumps({"traceback": f"\x1b[31mTraceback\n{ERROR}"}),
        "x" * 16350 + ERROR + "y" * 50000,
    ],
    ids=range(18),
)
def test_it_reads_text_as_it_was_saved_or_pasted(data):
    [finding] = findings_in(data)
    assert "CUDA 11.8" in finding.cause
    assert len(finding.quote) < 1000


@pytest.mark.parametrize("chunk", [7, 50, 333])
def test_a_message_across_blocks_keeps_its_line_number(monkeypatch, chunk):
    monkeypatch.setattr(log_blocks, "CHUNK_BYTES", chunk)
    wrapped = ERROR.replace(" too", "\ntoo")
    [finding] = findings_in("1%\r2%\r\n" * 40 + wrapped + "\nend" * 30)
    assert (finding.line, finding.count) == (41, 1)


def test_memory_does_not_grow_with_the_log():
    log = io.BytesIO(
        b"z" * (12 << 20) + b"step 1 loss 0.25 on cuda:0 ok\n" * 400_000 + ERROR.encode()
    )
    tracemalloc.start()
    [finding] = diagnose_log(log, "log").findings
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finding.line == 400_001
    assert peak < 12 << 20


def test_a_quote_shows_no_password_and_no_control_code():
    [finding] = findings_in(f"https://me:hunter2@example.org/x \x1b]0;title\x07 {ERROR}")
    assert "hunter2" not in finding.quote
    assert finding.quote.isprintable()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"\x89PNG\r\n", "not a text log"),
        (gzip.compress(b"a", mtime=0)[:-9], "its end"),
    ],
)
def test_what_cannot_be_read_is_exit_2(envforge, tmp_path, content, message):
    if content:
        (tmp_path / "log").write_bytes(content)
    outcome = envforge("doctor", "--log", "log")
    assert outcome.code == 2
    assert message in outcome.err


def test_an_empty_log_says_so(envforge, tmp_path):
    (tmp_path / "log").touch()
    assert "2>&1" in envforge("doctor", "--log", "log").out


@pytest.mark.parametrize("command", [("doctor", "--log"), ("detect", "--from")])
def test_a_closed_standard_input_is_bad_input(envforge, monkeypatch, command):
    monkeypatch.setattr(sys, "stdin", None)
    assert envforge(*command, "-").code == 2
