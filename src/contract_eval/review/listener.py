"""The listening socket of a review page, at an address that survives a restart.

A browser keeps unsent annotations under the page's address, so a command must get the same port
and token again, however many other commands review the run.
"""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from contract_eval.data.sheet_reference import hash_text
from contract_eval.store.annotation_log import normalize_reviewer

HOST = "127.0.0.1"

_ADDRESS_FILENAME = ".review.address"
_TOKEN_BYTES = 24
_MIN_TOKEN_CHARACTERS = 32
_ANY_OWNER = "*"


class _Address(NamedTuple):
    """One line of the address file, whose fields are separated by spaces."""

    port: str
    token: str
    scope: str = "labels"
    owner: str = _ANY_OWNER


def create_listener(
    run_directory: Path, scope: str, reviewer: str | None
) -> tuple[socket.socket, str]:
    """Return a socket that listens on loopback, and its access token.

    A stored address is reused if its port is free. Otherwise a new one is stored.

    Args:
        run_directory: Directory of the run.
        scope: One word for the kind of review and its split. An address never changes scope, so
            an unsent label cannot be delivered to an audit.
        reviewer: The name that the command gave, if any. No other name takes its address.
    """
    path = run_directory / _ADDRESS_FILENAME
    owner = hash_text(normalize_reviewer(reviewer)) if reviewer else _ANY_OWNER
    candidates = [
        address
        for address in _read_addresses(path)
        if address.scope == scope and (not reviewer or address.owner in (owner, _ANY_OWNER))
    ]
    for address in sorted(candidates, key=lambda address: address.owner != owner):
        with suppress(OSError, ValueError, OverflowError):
            return socket.create_server((HOST, int(address.port))), address.token

    listener = socket.create_server((HOST, 0))
    token = secrets.token_hex(_TOKEN_BYTES)
    with suppress(OSError), open(path, "a", encoding="ascii", opener=_open_owner_only) as file:
        file.write(f"\n{listener.getsockname()[1]} {token} {scope} {owner}")
    return listener, token


def _read_addresses(path: Path) -> list[_Address]:
    try:
        lines = path.read_text("ascii").splitlines()
    except OSError, UnicodeDecodeError:
        return []
    addresses = (_Address(*fields) for line in lines if len(fields := line.split()) in (2, 4))
    return [
        address
        for address in addresses
        if len(address.token) >= _MIN_TOKEN_CHARACTERS and address.token.isalnum()
    ]


def _open_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
