"""The script that envforge starts: it answers each JSON line on its input by running a probe."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import resource
import signal
import sys
import traceback
import types
import warnings
from pathlib import Path
from typing import Any, TextIO

REPLY_MARK = "@envforge-probe "
_PACKAGE = "envforge_probes"


def _register_package() -> None:
    """Make the probes importable, without putting any of envforge's folders on the path."""
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    package = types.ModuleType(_PACKAGE)
    package.__path__ = [str(folder)]
    sys.modules[_PACKAGE] = package


def _private_streams() -> tuple[TextIO, TextIO]:
    """Move the conversation to where no library can read from it or print into it."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _answer(probe: str, arguments: dict[str, Any]) -> dict[str, Any]:
    endings = importlib.import_module(f"{_PACKAGE}.result")
    module, function = probe.split(".")
    try:
        result = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), function)(**arguments)
    except endings.Skip as reason:
        return {"status": "skip", "detail": str(reason)}
    except endings.Fail as fault:
        return {"status": "fail", "detail": str(fault)}
    except BaseException as error:  # some imports call sys.exit
        return {
            "status": "fail",
            "detail": f"{type(error).__name__}: {error}",
            "traceback": traceback.format_exc(),
        }
    return {"status": "pass", "detail": result.detail, "facts": result.facts}


def main() -> None:
    requests, replies = _private_streams()
    _register_package()
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    for line in requests:
        probe, arguments, give_up_after = json.loads(line)
        # If envforge is killed meanwhile, a hung probe must not keep its GPU.
        signal.alarm(give_up_after)
        reply = _answer(probe, arguments)
        signal.alarm(0)
        replies.write(f"\n{REPLY_MARK}{json.dumps(reply, default=str)}\n")
        replies.flush()
    os._exit(0)  # GPU libraries can hang or crash in their exit handlers


if __name__ == "__main__":
    main()
