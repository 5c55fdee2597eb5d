"""Text files, including EDGAR submissions, which wrap text, HTML and images in SGML."""

import binascii
import re
from pathlib import Path

from contract_eval.data.readers.encodings import decode_document, read_decompressed
from contract_eval.errors import InputError

_WEB_PAGE_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<(?:SEC-DOCUMENT|SEC-HEADER|IMS-DOCUMENT|SUBMISSION|DOCUMENT|PAGE)>"
    rb"|-----BEGIN PRIVACY-ENHANCED|(?i:<html|<!doctype html))"
)
_HTML_START = re.compile(
    r"\s*(?:<XBRL>\s*)?(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)*+<(?:!doctype|html|head|body|div|p)\b",
    re.IGNORECASE | re.DOTALL,
)
_SGML_DOCUMENT = re.compile(
    r"^<DOCUMENT>\s*$(.*?)^<TEXT>(.*?)(?:</TEXT>\s*</DOCUMENT>|\Z)", re.M | re.S
)
_UUENCODED_FILE = re.compile(r"\s*(?:<PDF>\s*)?begin \d{3} (.+)\n")
# Data for programs. EDGAR generates most of it from the other documents.
_DATA_DOCUMENT_TYPE = re.compile(r"^<TYPE>(?:EX-10[01]\.[A-Z]{3}|XML|JSON|ZIP|EXCEL)\s*$", re.M)


def read_plain_text(path: Path) -> str:
    """Return the text of the file at `path` as it is written, unless it contains HTML documents.

    Raises:
        InputError: The file is unreadable or in an unknown encoding, or as for `read_html`.
    """
    content = read_decompressed(path)
    is_web_page = bool(_WEB_PAGE_START.match(content))
    text = decode_document(content, path, is_web_page=is_web_page)
    if not is_web_page or path.suffix.lower() == ".md":
        return text
    documents = ("<DOCUMENT>" in text and _SGML_DOCUMENT.findall(text)) or [("", text)]
    if not any(_HTML_START.match(body) or _UUENCODED_FILE.match(body) for _, body in documents):
        return text
    return _read_submission(documents, path)


def _read_submission(documents: list[tuple[str, str]], path: Path) -> str:
    """Return the text of `documents`, each of which is an SGML header and a body."""
    from contract_eval.data.readers.html.text import render_html  # slow to import

    bodies = []
    attachments = {}
    for header, body in documents:
        if _DATA_DOCUMENT_TYPE.search(header):
            continue
        if match := _UUENCODED_FILE.match(body):  # an image, or an unofficial PDF copy
            attachments[match[1].strip()] = _decode_uuencoded(body[match.end() :], path)
        else:
            bodies.append(body)
    return "\n\n".join(
        render_html(body, path, attachments) if _HTML_START.match(body) else body.strip("\n")
        for body in bodies
    )


def _decode_uuencoded(body: str, path: Path) -> bytes:
    lines = filter(None, body.partition("\nend")[0].split("\n"))
    try:
        # The first character is the byte count. Encoders may add characters beyond it.
        return b"".join(
            binascii.a2b_uu(line[: ((ord(line[0]) - 32 & 63) * 4 + 5) // 3]) for line in lines
        )
    except ValueError:
        raise InputError(f"{path} has a corrupt attachment: download it again") from None
