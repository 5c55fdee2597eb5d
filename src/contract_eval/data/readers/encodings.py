"""Decoding of contract files, which are not always UTF-8."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

from contract_eval.data.files import MAX_DOCUMENT_BYTES, MB, decode_text, read_bytes
from contract_eval.errors import InputError

# Spaces, dashes, quotation marks and signs that every 8-bit Windows code page has at these bytes.
_SHARED_PUNCTUATION = b"\x85\x91\x92\x93\x94\x95\x96\x97\x99\xa0\xa7\xa9\xae\xb0\xb6\xb7"
_CHARSET_DECLARATION = re.compile(
    rb"(?:<meta[^>]*charset|<\?xml[^>]*encoding)\s*=\s*[\"']?([\w-]+)", re.IGNORECASE
)
_GZIP_SIGNATURE = b"\x1f\x8b"
_ASCII = bytes(range(128))
# A word of another alphabet, or a character in UTF-8, which Windows-1252 would garble.
_NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|\xe2\x80[\x80-\xbf]|\xc3[\xa1-\xbf]"
)


def read_decompressed(path: Path) -> bytes:
    """Return the content of `path`, without the gzip encoding that a download may have kept.

    Raises:
        InputError: The file is unreadable, corrupt or larger than `MAX_DOCUMENT_BYTES`.
    """
    content = read_bytes(path)
    if not content.startswith(_GZIP_SIGNATURE):
        return content
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_DOCUMENT_BYTES + 1)
    except OSError, EOFError, zlib.error:
        raise InputError(f"{path} is truncated or corrupt gzip data: download it again") from None
    if len(content) > MAX_DOCUMENT_BYTES:
        limit = f"{MAX_DOCUMENT_BYTES // MB:,} MB"
        raise InputError(f"{path} exceeds the limit of {limit} once decompressed: split it")
    return content


def decode_document(content: bytes, location: object, *, is_web_page: bool) -> str:
    """Decode a contract file, and convert its line endings to LF.

    Valid UTF-8 is always read as UTF-8, because a saved page often keeps a stale declaration.
    Otherwise a byte order mark or a declared charset applies.

    Args:
        content: The file's bytes.
        location: The file, for the error message.
        is_web_page: Whether the file may declare a charset and defaults to Windows-1252, as in a
            browser. Any other file has that default only if no letter depends on it.

    Raises:
        InputError: The encoding is unknown, or `content` is not valid in it.
    """
    try:
        return decode_text(content, location)
    except InputError:
        encoding = _find_encoding(content, is_web_page=is_web_page)
        if encoding is None:
            raise
    try:
        return decode_text(content.decode(encoding).encode(), location)
    except UnicodeError, LookupError:
        raise InputError(f"{location} is not valid {encoding} text: save it as UTF-8") from None


def _find_encoding(content: bytes, *, is_web_page: bool) -> str | None:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if not is_web_page:
        return None if content.translate(None, _ASCII + _SHARED_PUNCTUATION) else "cp1252"
    import webencodings  # type: ignore[import-untyped]

    declaration = _CHARSET_DECLARATION.search(content)
    declared_encoding = declaration and webencodings.lookup(declaration[1].decode())
    if declared_encoding and not declared_encoding.name.startswith("utf"):
        return str(declared_encoding.codec_info.name)
    return None if _NOT_WESTERN.search(content) else "cp1252"
