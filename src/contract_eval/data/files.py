"""File I/O: path expansion, size-limited reads and atomic writes."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from contract_eval.errors import InputError

StrPath = str | os.PathLike[str]
Paths = StrPath | Sequence[StrPath]

MB = 1_000_000
MAX_DOCUMENT_BYTES = 200 * MB  # a contract, checklist or labels file, compressed or uncompressed
MAX_COLLECTION_BYTES = 2000 * MB  # a JSON or JSON Lines file of many contracts

_ENCODING_REMEDY = 'save it as UTF-8 (in Excel, "CSV UTF-8" or .xlsx; in Word, .docx)'


def expand_path(path: StrPath) -> Path:
    """Expand a leading `~` in `path`, which a shell does not do in `--out=~/runs`."""
    # `Path.expanduser` raises on a name such as `~$draft.docx`, which is a Word lock file.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def expand_paths(paths: Paths) -> list[Path]:
    """Apply `expand_path` to `paths`, which is one path or a sequence of them."""
    if isinstance(paths, str | os.PathLike):
        return [expand_path(paths)]
    return [expand_path(path) for path in paths]


def get_cache_directory() -> Path:
    """Return `$CONTRACT_EVAL_CACHE`, or else the platform's cache directory for the user."""
    import platformdirs

    directory = os.environ.get("CONTRACT_EVAL_CACHE")
    return expand_path(directory or platformdirs.user_cache_dir("contract-eval"))


def check_size(location: object, size: int, limit: int) -> None:
    """Raise an `InputError` that names `location` if `size` exceeds `limit`, both in bytes."""
    if size > limit:
        raise InputError(
            f"{location} is {size / MB:,.0f} MB and the limit is {limit // MB:,} MB: split it"
        )


def read_bytes(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    """Return the content of `path`.

    Raises:
        InputError: The file is unreadable, or larger than `limit` bytes.
    """
    try:
        check_size(path, path.stat().st_size, limit)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; specify a readable file") from None


def decode_text(content: bytes, location: object) -> str:
    """Decode `content` as UTF-8, drop any byte order mark, and convert line endings to LF.

    Raises:
        InputError: `content` is invalid UTF-8 or contains NUL bytes, as UTF-16 does. The message
            starts with `location`.
    """
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{location}, line {line_number} is not UTF-8 text: {_ENCODING_REMEDY}"
        ) from None
    if "\0" in text:
        raise InputError(
            f"{location} contains NUL bytes, so it is not UTF-8 text: {_ENCODING_REMEDY}"
        )
    if "\r" not in text:  # much faster than the search for two characters
        return text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """Return the content of `path`, decoded by `decode_text`.

    Raises:
        InputError: The file is unreadable, larger than `limit` bytes, or not UTF-8.
    """
    return decode_text(read_bytes(path, limit), path)


@contextmanager
def write_atomically(
    path: Path, remedy: str = "close it, or choose another path"
) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block exits without an exception.

    Args:
        path: The destination. Missing parent directories are created, and a symbolic link is
            followed. A pipe or a device must not be replaced, so it is yielded itself.
        remedy: The advice that ends the error message.

    Raises:
        InputError: An `OSError` occurred, here or in the block.
    """
    target_path = path.resolve()
    temporary_path = target_path.parent / f".{os.urandom(8).hex()}.partial"
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        target_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}): {remedy}") from None


def open_office_file(path: Path) -> zipfile.ZipFile:
    """Open the Word or Excel file at `path` as an in-memory ZIP archive.

    Raises:
        InputError: The file is unreadable, is not a ZIP archive, or exceeds `MAX_DOCUMENT_BYTES`
            before or after decompression.
    """
    try:
        archive = zipfile.ZipFile(io.BytesIO(read_bytes(path)))
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        raise make_invalid_file_error(path) from None
    uncompressed_size = sum(member.file_size for member in archive.infolist())
    check_size(f"{path}, uncompressed,", uncompressed_size, MAX_DOCUMENT_BYTES)
    return archive


def make_invalid_file_error(path: Path) -> InputError:
    """Return the error for a `path` that cannot be parsed in the format of its suffix."""
    return InputError(
        f"{path} is encrypted, damaged or not a {path.suffix} file: "
        f"open it and save a {path.suffix} copy with no password"
    )
