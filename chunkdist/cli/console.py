"""How a job talks and ends: messages without secrets, exit codes, signals."""

import atexit
import gc
import os
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import click

REFUSALS = (ValueError, TypeError, MemoryError, OSError, ImportError)
GRACE_SECONDS = 10
# Not a folder's name, such as year=2024/.
KEYWORD = re.compile(
    r"""(?<![^\s(`])(?P<name>\w+)=(?![\w-]*/)(?P<value>True|False|'[^']*'|"[^"]*"|\d+)?"""
)


class Stopped(BaseException):
    """A signal arrived. Not an Exception, so that no retry loop swallows it."""


@contextmanager
def supervised(given: dict[str, Any]) -> Iterator[None]:
    """Turn warnings into plain lines, and errors and signals into exit codes."""
    secrets = list(_secrets(given["storage_options"] or {}))

    def say(message: object, *_: Any) -> None:
        text = redact(_as_options(str(message), given))
        for secret in secrets:
            text = text.replace(secret, "***")
        click.echo(text, err=True)

    with warnings.catch_warnings(), _signals(), _fewer_collections():
        warnings.showwarning = say  # type: ignore[assignment]
        try:
            yield
        except Stopped as stop:
            say("Stopped. Run the same command to resume." if given["out"] else "Stopped.")
            sys.exit(128 + stop.args[0])
        except Exception as error:
            if isinstance(error, BrokenPipeError) and not given["out"]:
                raise  # The reader has had enough; click ends quietly.
            if given["traceback"]:
                say(traceback.format_exc())
            refused = isinstance(error, REFUSALS)
            say(f"Error: {error}" if refused else f"Error: {type(error).__name__}: {error}")
            sys.exit(2 if refused else 1)


def telling_of_compiling() -> AbstractContextManager:
    """Say so, once, if code has to be compiled. The wait would look like a hang."""
    from numba.core import event

    class FirstCompile(event.Listener):
        has_told = False

        def on_start(self, _: object) -> None:
            if not self.has_told:
                self.has_told = True
                click.echo("Compiling for this machine. Later runs reuse the code.", err=True)

        def on_end(self, _: object) -> None: ...

    return event.install_listener("numba:compile", FirstCompile())


def redact(text: str) -> str:
    """Hide the logins and signatures that URLs can carry."""
    text = re.sub(r"://[^/\s]*@", "://***@", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1?***", text)


def _secrets(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _secrets(value)
        elif re.search("key|secret|token|pass|auth|credential|connection", name.lower()):
            yield from [value] if isinstance(value, str) and len(value) > 3 else []


def _as_options(message: str, given: dict[str, Any]) -> str:
    """The library's remedies are keywords: ``nan_policy="omit"`` becomes ``--nan-policy omit``.

    A remedy that this command has no option for is left out.
    """

    def option(match: re.Match[str]) -> str:
        name, value = f"--{match['name'].replace('_', '-')}", match["value"] or ""
        if match["name"] not in given:
            return match[0]
        if value == "False":
            return f"no {name}"
        return name if value in ("", "True") else name + " " + value.strip("'\"")

    def can_be_followed(advice: str) -> bool:
        unquoted = re.sub(r"""(?<![=\w])('[^']*'|"[^"]*")""", "", advice)
        return all(match["name"] in given for match in KEYWORD.finditer(unquoted))

    if "metric" not in given:
        message = re.sub(r", or use the metric '\w+'", "", message)
    cause, *remedies = re.split(r"(?<=\.) (?=[A-Z(])", message)
    return KEYWORD.sub(option, " ".join([cause, *filter(can_be_followed, remedies)]))


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Collect garbage less often, since searching our imports for it takes most of a second."""
    usual = gc.get_threshold()
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _signals() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        for name in (signal.SIGINT, signal.SIGTERM):  # A second signal ends it outright.
            signal.signal(name, signal.SIG_DFL)
        # Python waits for threads at exit, and one may hang in a read that cannot be interrupted.
        timer = threading.Timer(GRACE_SECONDS, os._exit, [128 + number])
        timer.daemon = True
        timer.start()
        raise Stopped(number)

    def restore(name: signal.Signals, handler: Any) -> None:
        if signal.getsignal(name) is stop:
            signal.signal(name, handler)

    with ExitStack() as stack:
        for name in (signal.SIGINT, signal.SIGTERM):
            stack.callback(restore, name, signal.signal(name, stop))
        yield
