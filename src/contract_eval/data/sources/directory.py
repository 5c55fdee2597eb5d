"""Listing of a directory's contract files, with their contract ids. No file is opened."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from contract_eval.data.name_matching import CONTRACT_SUFFIXES

HTML_SUFFIXES = (".html", ".htm")

_HIDDEN_PREFIXES = (".", "~$")  # Microsoft Office lock files start with `~$`
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "icon\r")
_RUN_MANIFEST_NAME = "study.json"  # identifies a run directory
# A browser saves the images and scripts of NAME.html in NAME_files, or a translation of that.
_ASSET_DIRECTORY_SUFFIXES = (
    "_files",
    ".files",
    "-Dateien",
    "_fichiers",
    "_archivos",
    "_arquivos",
    "_bestanden",
)
_DIGITS = re.compile(r"([0-9]+)")


class ListedFile(NamedTuple):
    """A file of a source, or a subdirectory that cannot be listed.

    Attributes:
        path: The location on disk.
        name: The path relative to the source, in NFC and with `/` as the separator.
        error: Why the entry is unreadable, if the listing shows that. It starts with `path`.
    """

    path: Path
    name: str
    error: str | None = None

    @property
    def suffix(self) -> str:
        """The file name's suffix, in lowercase."""
        return self.path.suffix.lower()


class DirectoryListing(NamedTuple):
    """The files of a source, partitioned by role, and the globs that match none of them."""

    selected: list[ListedFile]
    excluded: list[ListedFile]
    auxiliary: list[ListedFile]
    unmatched_globs: list[str]


def list_files(
    root: Path, exclude: Sequence[str], auxiliary_paths: Collection[Path]
) -> DirectoryListing:
    """List the files under `root`, except hidden files, system files, page assets and runs.

    Args:
        root: A directory, which is searched recursively, or a single file.
        exclude: Globs of the files to exclude, as for `load_dataset`.
        auxiliary_paths: Input files that are not contracts, such as the checklist.
    """
    auxiliary_real_paths = {os.path.realpath(path) for path in auxiliary_paths}
    auxiliary_names = {Path(path).name for path in auxiliary_real_paths}
    listing = DirectoryListing([], [], [], [])
    matched_globs: set[str] = set()
    for file in _walk_directory(root, "") if root.is_dir() else [_make_listed_file(root, "")]:
        matching_globs = [glob for glob in exclude if _is_glob_match(file.name, glob, root)]
        matched_globs.update(matching_globs)
        # `realpath` makes a system call per path component, so it is called only if it can match.
        is_candidate = file.path.name in auxiliary_names or file.path.is_symlink()
        if is_candidate and os.path.realpath(file.path) in auxiliary_real_paths:
            listing.auxiliary.append(file)
        elif matching_globs:
            listing.excluded.append(file)
        else:
            listing.selected.append(file)
    listing.unmatched_globs.extend(glob for glob in exclude if glob not in matched_globs)
    return listing


def group_files(
    files: Sequence[ListedFile], *, group_by_directory: bool
) -> dict[str, list[ListedFile]]:
    """Return the files of each contract in natural order, by contract id.

    A file's id is its stem. If that is not unique, it is prefixed with the file's directories, and
    then followed by its suffix. A file in an unsupported format is keyed by its name, so that it
    changes no other id.

    Args:
        files: The selected files.
        group_by_directory: Whether all files under each top-level subdirectory are one contract,
            whose id is the subdirectory's name.
    """
    files_by_id: dict[str, list[ListedFile]] = defaultdict(list)
    single_files = []
    for file in files:
        directory, separator, _ = file.name.partition("/")
        if group_by_directory and separator:
            files_by_id[directory].append(file)
        elif file.suffix in CONTRACT_SUFFIXES:
            single_files.append(file)
        else:
            files_by_id[file.name].append(file)
    for directory_files in files_by_id.values():
        directory_files.sort(key=_get_natural_sort_key)

    stem_counts = Counter(_get_stem(file) for file in single_files)
    short_ids = [
        _get_stem(file) if stem_counts[_get_stem(file)] == 1 else _remove_suffix(file)
        for file in single_files
    ]
    id_counts = Counter([*short_ids, *files_by_id])
    for file, short_id in zip(single_files, short_ids, strict=True):
        contract_id = short_id if id_counts[short_id] == 1 else file.name
        if contract_id in files_by_id:
            error = f"{file.path} has the same id as {files_by_id[contract_id][0].path}: rename one"
            files_by_id[contract_id].append(file._replace(error=error))
        else:
            files_by_id[contract_id].append(file)
    return dict(files_by_id)


def _walk_directory(directory: Path, prefix: str) -> Iterator[ListedFile]:
    """Yield the files under `directory` in sorted order, with names that start with `prefix`."""
    try:
        entries = sorted(directory.iterdir(), key=os.path.normcase)
        asset_directory_names = {
            entry.stem + suffix
            for entry in entries
            if entry.suffix.lower() in HTML_SUFFIXES
            for suffix in _ASSET_DIRECTORY_SUFFIXES
        }
        for entry in entries:
            name = entry.name.lower()
            if name.startswith(_HIDDEN_PREFIXES) or name in _SYSTEM_FILE_NAMES:
                continue
            file = _make_listed_file(entry, prefix)
            if not entry.is_dir():
                yield file
            elif entry.name in asset_directory_names or (entry / _RUN_MANIFEST_NAME).exists():
                continue
            else:
                yield from _walk_directory(entry, f"{file.name}/")
    except OSError as error:
        message = f"{directory}: {error.strerror}; specify a readable directory"
        yield ListedFile(directory, prefix or "./", message)


def _make_listed_file(path: Path, prefix: str) -> ListedFile:
    """Decode the name as UTF-8 in any locale, and compose the accents that macOS decomposes."""
    name = os.fsencode(path.name).decode("utf-8-sig", errors="backslashreplace")
    return ListedFile(path, prefix + unicodedata.normalize("NFC", name).strip())


def _is_glob_match(name: str, glob: str, root: Path) -> bool:
    """Return whether `glob` matches the file `name` or one of its directories, ignoring case.

    A glob matches at any depth, unless it starts with `./`, `/` or the path `root`. It also
    matches literally, because file names often contain brackets.
    """
    pattern = unicodedata.normalize("NFC", glob).replace("\\", "/").rstrip("/")
    patterns = [f"**/{pattern}"]
    for prefix in (root.absolute().as_posix(), root.as_posix(), f"./{root.as_posix()}", ".", ""):
        if pattern.startswith(f"{prefix}/"):
            patterns.append(pattern.removeprefix(f"{prefix}/"))
    if pattern.startswith(("./", "/")):
        del patterns[0]
    patterns += [candidate.replace("[", "[[]") for candidate in patterns if "[" in candidate]
    path = PurePosixPath(name)
    return any(
        subpath.full_match(candidate, case_sensitive=False)
        for subpath in (path, *path.parents[:-1])
        for candidate in patterns
    )


def _remove_suffix(file: ListedFile) -> str:
    return file.name.rpartition(".")[0].rstrip()


def _get_stem(file: ListedFile) -> str:
    return _remove_suffix(file).rpartition("/")[2]


def _get_natural_sort_key(file: ListedFile) -> tuple[object, ...]:
    """Return a key that orders numbers by value, and a directory's files before its children."""

    def split_numbers(name: str) -> list[int | str]:
        parts = _DIGITS.split(name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    *directories, stem = _remove_suffix(file).split("/")
    return list(map(split_numbers, directories)), split_numbers(stem), file.name
