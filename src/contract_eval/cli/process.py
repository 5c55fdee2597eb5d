"""The process-wide state that a command sets while it runs, and its exit codes."""

import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from enum import IntEnum

from contract_eval.engine.log import LOGGER_NAME
from contract_eval.engine.stderr import get_safe_stderr
from contract_eval.runner.signals import get_stop_signals

# The errors of a write to a pipe whose reader has exited, or to a terminal that was closed.
CLOSED_OUTPUT_ERRNOS = (errno.EPIPE, errno.EIO)


class ExitCode(IntEnum):
    """The exit status of a command."""

    SUCCESS = 0
    GATE_FAILED = 1
    TARGET_MISSED = 1
    INVALID_INPUT = 2
    STOPPED_EARLY = 3
    BROKEN_PIPE = 141  # 128 + SIGPIPE, as a shell reports it


@contextmanager
def configure_process() -> Iterator[None]:
    """Set up the environment, standard streams, signals and logging, and restore them on exit."""
    with ExitStack() as exit_stack:
        # The matrix products are small, so BLAS's spinning threads cost more than they save.
        if "OPENBLAS_NUM_THREADS" not in os.environ:
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            exit_stack.callback(os.environ.pop, "OPENBLAS_NUM_THREADS")
        # The garbage collection at interpreter exit would take about a tenth of a short run.
        atexit.register(gc.freeze)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                previous_error_handler = stream.errors
                stream.reconfigure(errors="backslashreplace")
                exit_stack.callback(_restore_stream, stream, previous_error_handler)
        exit_stack.enter_context(redirect_stderr(get_safe_stderr()))
        for signal_number in get_stop_signals():  # each one now raises KeyboardInterrupt
            previous_handler = signal.signal(signal_number, signal.default_int_handler)
            exit_stack.callback(signal.signal, signal_number, previous_handler)
        logger = logging.getLogger(LOGGER_NAME)
        log_handler = logging.StreamHandler()
        logger.addHandler(log_handler)
        exit_stack.callback(logger.removeHandler, log_handler)
        exit_stack.callback(logger.setLevel, logger.level)
        yield


def _restore_stream(stream: io.TextIOWrapper, error_handler: str | None) -> None:
    """Restore the encoding `error_handler` of `stream`, and discard output that cannot be flushed.

    Python would otherwise flush again at exit, and fail with a different exit code.
    """
    try:
        stream.reconfigure(errors=error_handler)  # this also flushes
    except OSError as error:
        if stream is sys.stderr or error.errno in CLOSED_OUTPUT_ERRNOS:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
