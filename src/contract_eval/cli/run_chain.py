"""The command line's part in `run --from`: inherited options, and the command after an edit."""

import argparse
import re
import shlex
from pathlib import Path
from typing import Any

from contract_eval.errors import InputError

# What a run directory stores of its command. Labels are carried by wording instead, and a budget
# or a consent applies to one directory only.
_INHERITED_OPTIONS = (
    "study",
    "data",
    "checklist",
    "label_set",
    "limit",
    "exclude",
    "skip_unreadable",
    "group_by_directory",
    "model",
    "prompt",
    "design",
    "panel",
    "anchors",
    "repeats",
    "quotes",
    "miss_costs",
    "timeout",
    "concurrency",
    "rpm",
    "tpm",
    "batch",
    "holdout",
)
_PATH_OPTIONS = ("study", "data", "checklist", "label_set", "prompt")
_FLAGS = {"from_run": "--from", "miss_costs": "--miss-cost"}


def inherit_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options that `args` omits and takes from the command of its `--from` run.

    A command that has a study file, or both `--data` and `--model`, is complete and takes none.

    Raises:
        InputError: That run is unreadable, or its command is not recorded and `--model` is omitted.
    """
    from contract_eval.runner.plan.lineage import open_lineage

    if args.from_run is None or args.study or (args.data and args.model):
        return {}
    manifest = open_lineage(args.from_run, args.out).defaults
    stored = dict(manifest.command) or {"data": manifest.data.source}
    # A model that never answered, such as one with a mistyped id, has left the run.
    names = {
        entry.variant.model if entry.variant else name for name, entry in manifest.models.items()
    }
    if "model" in stored:
        stored["model"] = [name for name in stored["model"] if name in names] or None
    if not (args.model or stored.get("model") or stored.get("study")):
        raise InputError(
            f"{args.from_run} does not record the command that ran it: give a study file, or "
            "--data, --model and any --checklist or --prompt"
        )
    return {
        name: value
        for name, value in stored.items()
        if name in _INHERITED_OPTIONS and value is not None and getattr(args, name) is None
    }


def record_command(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `args` for a run directory to store, valid in any working directory."""
    command = {name: getattr(args, name) for name in _INHERITED_OPTIONS}
    if not args.study:
        del command["design"]  # the manifest lists the designs of every invocation
    for name in _PATH_OPTIONS:
        if isinstance(value := command[name], list):
            command[name] = [_make_absolute(name, location) for location in value]
        elif value:
            command[name] = _make_absolute(name, value)
    return {name: value for name, value in command.items() if value is not None}


def format_options(options: dict[str, Any]) -> str:
    """Return `options`, by argument name, as words that a POSIX shell parses back to them."""
    words = [options["study"]] if options.get("study") else []
    for name, value in options.items():
        if name in ("study", "execute") or value is None or value is False:
            continue
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if value is True:
            words.append(flag)
            continue
        for element in value if isinstance(value, list) else [value]:
            parts = element if name == "miss_costs" else [element]
            text = "=".join(map(_format_value, parts))
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return shlex.join(words)


def format_next_command(args: argparse.Namespace, run_directory: str) -> str:
    """Return the command that runs `args` in a new directory, from `run_directory`."""
    options = {
        name: value
        for name, value in vars(args).items()
        if name not in ("from_run", "keep_labels", "out")
    }
    options |= {"from_run": run_directory, "out": str(_find_next_directory(run_directory))}
    return f"contract-eval run {format_options(options)}"


def _format_value(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _make_absolute(option_name: str, location: str) -> str:
    """Return `location` as an absolute path, unless it names something other than a file."""
    from contract_eval.data.files import expand_path

    is_built_in = option_name == "data" and location == "sample"
    path = expand_path(location)
    archive_path = expand_path(location.rpartition(":")[0] or location)  # as in file.zip:dev
    is_path = path.exists() or archive_path.is_file()
    return str(path.absolute()) if is_path and not is_built_in else location


def _find_next_directory(run_directory: str) -> Path:
    """Return an unused sibling of `run_directory`: `v2` after `v1`, `first-2` after `first`."""
    from contract_eval.data.files import expand_path

    path = expand_path(run_directory)
    if path.name in ("", ".."):
        path = path.resolve()
    match = re.fullmatch(r"(.*?)(\d+)", path.name)
    stem, digits = match.groups() if match else (f"{path.name}-", "1")
    number = int(digits)
    while True:
        number += 1
        candidate = path.with_name(f"{stem}{number:0{len(digits)}}")
        if not candidate.exists():
            return candidate
