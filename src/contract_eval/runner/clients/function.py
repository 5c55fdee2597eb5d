"""The client of a model that is a Python function."""

import asyncio
import inspect
import math
import os
import re
import threading
from functools import partial
from time import perf_counter_ns
from types import CodeType
from typing import Any, override

import anyio
import anyio.to_thread
import msgspec

from contract_eval.causes import Cause
from contract_eval.engine.http.timing import Timing
from contract_eval.engine.http.transport import Transport
from contract_eval.engine.retry import Failure
from contract_eval.errors import InputError
from contract_eval.providers.protocols.base import drop_none
from contract_eval.providers.redaction import Redactor
from contract_eval.runner.clients.base import (
    CONTRACT_TEXT_MARKER,
    ClientOptions,
    ModelClient,
    PreparedRequest,
    hash_content,
)
from contract_eval.store.manifest import ModelEntry
from contract_eval.task.answer import Answer
from contract_eval.task.function_calls import build_function_request, parse_function_result
from contract_eval.task.models import FunctionModel, FunctionRequest

_SECRET_VARIABLE_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_MIN_SECRET_LENGTH = 8


class FunctionModelClient(ModelClient):
    """Calls an async function directly, and a sync function in a worker thread.

    An exception is a failure and not an answer, so its trial stays pending.
    """

    is_local = True
    is_in_process = True

    def __init__(self, model: FunctionModel, options: ClientOptions) -> None:
        """Validate `model`, and combine it with the run's `options`.

        Raises:
            InputError: If `model.function` is not callable, or `model.version` is not text.
        """
        super().__init__(model, options)
        if not (isinstance(model.version, str) and model.version and callable(model.function)):
            raise InputError(
                '`function` must be callable and `version` a non-empty string, such as version="1"'
            )
        self.name = model.name or get_function_model_name(model)
        self.server_key = ("python", self.name)
        self.prices = model.prices
        self.manifest_entry = ModelEntry(
            provider="python",
            id=self.name.removeprefix("python/"),
            settings=drop_none(version=model.version, quotes=self.requests_quotes or None),
            prices=model.prices,
        )
        self._function = model.function
        self._is_async = inspect.iscoroutinefunction(model.function)
        self._abandoned_calls: list[threading.Event] = []  # Each is set while its thread runs.
        # The function's keys are unknown, but its exceptions may include them.
        self._redactor = Redactor(
            _collect_environment_secrets(), confidential_marker=CONTRACT_TEXT_MARKER
        )

    @override
    def connect(self, transport: Transport, simulator_url: str | None) -> None:
        self._thread_limiter = anyio.CapacityLimiter(math.inf)  # The engine limits concurrency.

    @override
    def compute_digest(self) -> int:
        # The bytecode reveals an edit that left `version` unchanged, but not one in a callee.
        return hash_content(_describe_code(_find_code(self._function)).encode())

    @override
    def count_abandoned_calls(self) -> int:
        self._abandoned_calls = [running for running in self._abandoned_calls if running.is_set()]
        return len(self._abandoned_calls)

    @property
    @override
    def redactor(self) -> Redactor:
        return self._redactor

    @override
    def format_request(self, request: PreparedRequest) -> str:
        return msgspec.json.encode(_build_argument(request)).decode()

    @override
    async def send_request(self, request: PreparedRequest, timing: Timing) -> Answer | Failure:
        argument = _build_argument(request)
        timing.prepared = timing.connected = perf_counter_ns()
        try:
            if self._is_async:
                result = self._function(argument)
            else:
                result = await self._call_in_thread(argument)
            if inspect.isawaitable(result):
                result = await result
            timing.first_byte = timing.last_byte = perf_counter_ns()
            return parse_function_result(result, request.template.answer_schema)
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise  # A timeout or the caller cancelled this task. The function did not fail.
            description = f"{type(error).__name__}: {error}"
            message = self._redactor.redact_message(description, [request.text])
            return Failure(Cause.EXCEPTION, message, possibly_billed=True)

    async def _call_in_thread(self, argument: FunctionRequest) -> Any:
        """Call the function in a thread. If cancelled, record the thread as abandoned."""
        running = threading.Event()

        def call_function() -> Any:
            running.set()
            try:
                return self._function(argument)
            finally:
                running.clear()

        try:
            return await anyio.to_thread.run_sync(
                call_function, abandon_on_cancel=True, limiter=self._thread_limiter
            )
        finally:
            if running.is_set():
                self._abandoned_calls.append(running)


def get_function_model_name(model: FunctionModel) -> str:
    """Return the default name of `model`: `python/` and the name of its function or class."""
    return f"python/{getattr(model.function, '__name__', type(model.function).__name__)}"


def _find_code(function: Any) -> CodeType | None:
    """Return the code that runs when `function` is called, or None if it is not Python code."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    routine = function if inspect.isroutine(function) else type(function).__call__
    return getattr(routine, "__code__", None)


def _describe_code(value: object) -> str:
    """Describe a code object or one of its constants, independently of its file and process."""
    if isinstance(value, CodeType):
        return _describe_code((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe_code, value))})"
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(_describe_code, value)))}}}"
    return repr(value)


def _build_argument(request: PreparedRequest) -> FunctionRequest:
    return build_function_request(request.template.prompt, request.contract.id, request.text)


def _collect_environment_secrets() -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE_NAME.search(name.upper()) and len(value) >= _MIN_SECRET_LENGTH
    ]
