"""Runs probes in another Python, one at a time, and replaces that process when it is harmed."""

import json
import math
import os
import re
import selectors
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from envforge.diagnose import probes
from envforge.diagnose.probes.serve import REPLY_MARK
from envforge.diagnose.verify.processes import describe_exit, describe_timeout
from envforge.diagnose.verify.report import Outcome, Status, failed
from envforge.system.process import PIPE, Child, last_lines, read_end, start, stop

_SERVER = Path(probes.__file__).with_name("serve.py")
_REPLY = re.compile(rb"^" + re.escape(REPLY_MARK.encode()) + rb"(.*)\n", re.MULTILINE)
_LONGEST_REPLY = 1 << 20
_LONGEST_DETAIL = 1500
_POLL_SECONDS = 0.1
_ORPHAN_GRACE_SECONDS = 10
_INNERMOST_FRAME = re.compile(r'most recent call first\):\n(?:.*<frozen.*\n)*\s*File "(.+)", line')
# torch appends the same advice on debugging to every CUDA error.
_BOILERPLATE = re.compile(
    r"^(CUDA kernel errors might|For debugging consider|Compile with `TORCH|Search for `cuda).*\n?",
    re.MULTILINE,
)


class Prober:
    def __init__(self, python: Path, variables: Mapping[str, str], seconds: float) -> None:
        self._python = python
        self._variables = variables
        self._seconds = seconds
        self._process: Child | None = None
        self._output: IO[bytes] | None = None

    def run(self, probe: str, **arguments: object) -> Outcome:
        """Run `module.function` of the probes package."""
        try:
            process, output = self._start()
        except OSError as error:
            self.close()
            return failed(f"{self._python} could not be started ({error.strerror})")
        assert process.stdin
        earlier_output = os.fstat(output.fileno()).st_size
        request = {
            "probe": probe,
            "arguments": arguments,
            "give_up_after": math.ceil(self._seconds) + _ORPHAN_GRACE_SECONDS,
        }
        with suppress(BrokenPipeError):  # its death is reported below
            process.stdin.write(f"{json.dumps(request)}\n".encode())
        reply = self._await_reply(process)
        if reply is None:
            outcome = self._silence(process.poll(), read_end(output, earlier_output))
            self.close()
            return outcome
        if "traceback" in reply:
            # A CUDA error fails every later call in its process; so can half an import.
            self.close()
        return Outcome(
            Status(reply["status"]),
            _BOILERPLATE.sub("", reply["detail"]).strip()[:_LONGEST_DETAIL],
            reply.get("facts", {}),
            last_lines(reply.get("traceback", "")),
        )

    def close(self) -> None:
        """End the process, which frees its GPUs. The next probe starts another."""
        if self._process:
            stop(self._process)
        pipes = (self._process.stdin, self._process.stdout) if self._process else ()
        for file in filter(None, (*pipes, self._output)):
            file.close()
        self._process = self._output = None

    def _start(self) -> tuple[Child, IO[bytes]]:
        if not (self._process and self._output):
            self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
            command = [self._python, _SERVER]
            self._process = start(
                command, self._variables, stdin=PIPE, stdout=PIPE, stderr=self._output
            )
        return self._process, self._output

    def _await_reply(self, process: Child) -> dict[str, Any] | None:
        """None if the process ends or the time runs out. Start-up scripts may print first."""
        assert process.stdout
        deadline = time.monotonic() + self._seconds
        received = b""
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            while time.monotonic() < deadline:
                has_ended = process.poll() is not None
                chunk = process.stdout.read(1 << 16) if selector.select(_POLL_SECONDS) else None
                if chunk:
                    received = (received + chunk)[-_LONGEST_REPLY:]
                    if match := _REPLY.search(received):
                        return dict(json.loads(match[1]))
                elif has_ended:
                    break
                elif chunk == b"":
                    time.sleep(_POLL_SECONDS / 10)  # the pipe closes just before the exit
        return None

    def _silence(self, code: int | None, output: str) -> Outcome:
        log = last_lines(output)
        if code is None:
            return failed(f"it {describe_timeout(self._seconds)}", log)
        words, _, stack = output.partition("Fatal Python error: ")
        frame = _INNERMOST_FRAME.search(stack)
        last_words = last_lines(words if frame else output).rpartition("\n")[2]
        place = f" in {frame[1]}" if frame else ""
        return failed(
            f"Python {describe_exit(code)}{place}{f', after: {last_words}' if last_words else ''}",
            log,
        )
