"""Calling a function in a new Python, which may be interrupted, capped or killed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
_CALL = "import json, {0} as module; print(json.dumps(module.{1}(*{2!r})))"
_PATIENCE = 900  # seconds, which allow for compiling


@contextmanager
def started(function, *arguments, root=ROOT, user=None, **variables):
    module = sys.modules[function.__module__].__spec__.name  # also of a script
    code = _CALL.format(module, function.__name__, arguments)
    command = [sys.executable, "-c", f"import signal; signal.alarm({_PATIENCE}); {code}"]
    variables["PYTHONPATH"] = os.pathsep.join([str(root), str(root / "backends")])
    options = {"cwd": root, "user": user, "env": os.environ | variables}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            yield child
        except BaseException:
            child.kill()
            raise
    assert child.returncode == 0


def in_child(function, *arguments, **options):
    """What `function` returns there, by way of JSON. Capitalized options are its variables."""
    with started(function, *arguments, **options) as child:
        output = child.stdout.read()
    return json.loads(output)


def until_interrupted(work):
    """In a child of `interrupts`: repeat `work` until Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        print("working", flush=True)
        while True:
            work()
    except KeyboardInterrupt:
        print("stopped", flush=True)


def interrupts(delays, function, *arguments, **options):
    """Press Ctrl-C after each delay. Gives the seconds until each answer, and the result."""
    waits = []
    with started(function, len(delays), *arguments, **options) as child:
        for delay in delays:
            assert child.stdout.readline() == "working\n"
            time.sleep(delay)
            child.send_signal(signal.SIGINT)
            pressed = time.monotonic()
            assert child.stdout.readline() == "stopped\n"
            waits.append(time.monotonic() - pressed)
        output = child.stdout.read()
    return waits, json.loads(output)
