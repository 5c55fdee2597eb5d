"""A real HTTP server on loopback whose responses a test scripts."""

import asyncio
import inspect
import json
import socket
import threading
import time
from dataclasses import dataclass

import pytest
from aiohttp import web


@dataclass
class RecordedRequest:
    index: int
    received_at: float
    request: web.BaseRequest
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def user_message(self):
        return json.loads(self.json["messages"][-1]["content"])

    @property
    def requested_ids(self):
        schema = self.json["response_format"]["json_schema"]["schema"]
        return list(schema["properties"]["labels"]["properties"])


def make_chat_response(content, finish="stop", usage=(100, 10), **fields):
    """Return a Chat Completions response. `usage` may be (input tokens, output tokens)."""
    reply = {"choices": [{"message": {"content": content}, "finish_reason": finish}], **fields}
    if isinstance(usage, tuple):
        usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return web.json_response(reply | {"usage": usage})


def make_label_response(recorded, label="entailment", **fields):
    return make_chat_response(
        json.dumps({"labels": dict.fromkeys(recorded.requested_ids, label)}), **fields
    )


def make_error_response(status, message="no", headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    return web.json_response(body, status=status, headers=headers)


class ScriptedServer:
    """Answers each request with `respond(recorded_request)`, after `delay` seconds."""

    def __init__(self, respond, delay=0.0, tls=None):
        self.respond = respond
        self.delay = delay
        self.requests = []
        self.in_flight = 0
        self.peak_in_flight = 0
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(tls)))
        self._thread.start()
        self._ready.wait()

    async def _serve(self, tls):
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        listener = socket.socket(proto=socket.IPPROTO_TCP)  # so that asyncio sets TCP_NODELAY
        listener.bind(("127.0.0.1", 0))
        await web.SockSite(runner, listener, ssl_context=tls, backlog=2048).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        self._ready.set()
        await self._closing.wait()
        # asyncio leaks a connection that is accepted just before its server closes.
        self._loop.remove_reader(listener)
        await asyncio.sleep(0.005)  # lets the runner register connections that were just accepted
        await runner.cleanup()

    async def _handle(self, request):
        body = await request.read()
        recorded = RecordedRequest(len(self.requests), time.monotonic(), request, body)
        self.requests.append(recorded)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.delay)
            response = self.respond(recorded)
            return await response if inspect.iscoroutine(response) else response
        finally:
            self.in_flight -= 1

    def close(self):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()


@pytest.fixture
def serve():
    servers = []

    def start_server(respond=make_label_response, **options):
        servers.append(ScriptedServer(respond, **options))
        return servers[-1]

    yield start_server
    for server in servers:
        server.close()
