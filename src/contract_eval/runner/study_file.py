"""Study files, which store a run's data, models and options as TOML."""

import difflib
import os
import pkgutil
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Unpack

import msgspec

from contract_eval.data.dataset import Dataset
from contract_eval.data.files import expand_path, read_text
from contract_eval.data.loader import load_dataset
from contract_eval.designs import Design
from contract_eval.errors import InputError
from contract_eval.runner import api
from contract_eval.runner.config import RunConfig, RunOptions, RunSettings
from contract_eval.runner.plan.forecast import Forecast
from contract_eval.runner.plan.resolution import get_design_type
from contract_eval.store.run import Run
from contract_eval.task.models import FunctionModel, Model
from contract_eval.task.prompt_variants import read_prompt_files

_PATH_OPTIONS = ("data", "checklist", "labels", "out", "label_set", "from_run")
# Keys in `StudyFile.__dict__`. They are not fields, because a field could be set from the TOML.
_IMPORT_PATHS_KEY = "_import_paths"
_COMMAND_KEY = "_command"


class StudyFile(RunSettings, kw_only=True, dict=True):
    """The content of a study file. Its attributes can be modified before it is run.

    The attributes that are not listed here are the `RunOptions` of the same names.

    Attributes:
        data: The source of the contracts, as for `load_dataset`.
        checklist: The path of the checklist, as for `load_dataset`.
        labels: The path or paths of the gold labels, as for `load_dataset`.
        label_set: The allowed labels, as for `load_dataset`.
        exclude: The globs of files to leave out, as for `load_dataset`.
        skip_unreadable: Whether to leave out unreadable files, as for `load_dataset`.
        group_by_directory: Whether each subdirectory is one contract, as for `load_dataset`.
        out: The run directory.
        models: The models, as for `run`.
    """

    data: str | None = None
    checklist: str | None = None
    labels: str | list[str] | None = None
    label_set: dict[str, str] | list[str] | str | None = None
    exclude: str | list[str] = msgspec.field(default_factory=list)
    skip_unreadable: bool = False
    group_by_directory: bool = False
    out: str | None = None
    models: list[Any] = msgspec.field(default_factory=list)

    def dataset(self) -> Dataset:
        """Load the study's dataset.

        Raises:
            InputError: `data` is not set, or an input file is missing or invalid.
        """
        if self.data is None:
            raise InputError("no data is given: pass --data, such as `--data sample`")
        return load_dataset(
            self.data,
            checklist=self.checklist,
            labels=self.labels,
            label_set=self.label_set,
            exclude=self.exclude,
            skip_unreadable=self.skip_unreadable,
            group_by_directory=self.group_by_directory,
            keep_labels=self.list_retained_ids(),
        )

    def run(self, **options: Unpack[RunOptions]) -> Run:
        """Run or resume the study, as `contract_eval.run` does.

        Args:
            **options: `RunOptions` that override the file's, unless they are None.

        Raises:
            InputError: `data` or `out` is not set, or as for `contract_eval.run`.
        """
        if self.out is None:
            raise InputError("no run directory is given: pass --out, such as `--out runs/first`")
        with self.modules_importable():
            if options.get("collect_batches") or options.get("cancel_batches"):
                return api.execute_run(self._create_collection_config(self.options(options)))
            config = RunConfig.from_options(
                self.dataset(), self.models, self.out, self.options(options)
            )
            command = self.__dict__.get(_COMMAND_KEY)
            return api.execute_run(msgspec.structs.replace(config, command=command))

    def dry_run(self, **options: Unpack[RunOptions]) -> Forecast:
        """Estimate the study's requests and cost, as `contract_eval.dry_run` does.

        Args:
            **options: `RunOptions` that override the file's, unless they are None.

        Raises:
            InputError: `data` is not set, or as for `contract_eval.dry_run`.
        """
        return api.dry_run(self.dataset(), self.models, out=self.out, **self.options(options))

    def options(self, overrides: RunOptions) -> Any:
        """Return the file's `RunOptions`, updated with those of `overrides` that are not None."""
        file_options = {name: getattr(self, name) for name in RunSettings.__struct_fields__}
        return file_options | {
            name: value for name, value in overrides.items() if value is not None
        }

    def set_command(self, command: dict[str, Any]) -> None:
        """Make `run` store the command-line options `command`, as defaults for `run --from`."""
        self.__dict__[_COMMAND_KEY] = command

    @contextmanager
    def modules_importable(self) -> Iterator[None]:
        """Append the study file's directory to `sys.path` within a `with` block.

        A function model can then import the modules that are next to the study file.
        """
        import_paths = self.__dict__.get(_IMPORT_PATHS_KEY, [])
        sys.path.extend(import_paths)
        try:
            yield
        finally:
            for import_path in import_paths:
                sys.path.remove(import_path)

    def _create_collection_config(self, options: Any) -> RunConfig:
        """Return the configuration that closes batch jobs, for which the data is optional."""
        with suppress(InputError):
            return RunConfig.from_options(self.dataset(), self.models, self.out, options)
        return RunConfig.without_data(self.models, self.out, options)


def read_study(path: str | os.PathLike[str]) -> StudyFile:
    """Read a study file, and import the function models that it names.

    Args:
        path: The TOML file. Relative paths in it are resolved against its directory.

    Returns:
        The study, which `StudyFile.run` runs.

    Raises:
        InputError: The file or a `prompt_file` is unreadable, the TOML is malformed, an option is
            unknown or invalid, or a `function` cannot be imported.
    """
    path = expand_path(path)
    text = read_text(path)
    try:
        study = _parse_study(tomllib.loads(text), path.parent)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}: correct the TOML") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    _resolve_paths(study, path.parent)
    return study


def _parse_study(table: dict[str, Any], base_directory: Path) -> StudyFile:
    _inline_prompt_file(table, base_directory)
    study = _convert_value(table, StudyFile, key_path="")
    study.__dict__[_IMPORT_PATHS_KEY] = [str(base_directory.resolve())]
    with study.modules_importable():
        study.models = [
            _parse_model(spec, f"models[{index}]", base_directory)
            for index, spec in enumerate(study.models)
        ]
    if study.designs:
        study.designs = _parse_designs(study.designs)
    return study


def _resolve_paths(study: StudyFile, base_directory: Path) -> None:
    for name in _PATH_OPTIONS:
        value = getattr(study, name)
        if isinstance(value, str) and _is_path(name, value):
            setattr(study, name, str(base_directory / expand_path(value)))
    if isinstance(study.labels, list):
        study.labels = [str(base_directory / expand_path(file)) for file in study.labels]


def _is_path(option_name: str, value: str) -> bool:
    """Return whether `value` is a path, and not a built-in dataset or an inline label list."""
    if option_name == "label_set":
        return "," not in value
    if option_name == "data":
        return value != "sample" and not value.startswith("contractnli:")
    return True


def _inline_prompt_file(table: dict[str, Any], base_directory: Path) -> None:
    """Replace a `prompt_file` key in `table` with a `prompt` key that holds the files' texts."""
    if "prompt_file" not in table:
        return
    if "prompt" in table:
        raise InputError("`prompt` and `prompt_file` are both given: keep one")
    files = table.pop("prompt_file")
    locations = list(map(str, files)) if isinstance(files, list) else [str(files)]
    table["prompt"] = read_prompt_files(locations, base_directory)


def _parse_model(spec: object, key_path: str, base_directory: Path) -> Model | FunctionModel:
    if not isinstance(spec, dict):
        return _convert_value({"id": spec}, Model, key_path)
    _inline_prompt_file(spec, base_directory)
    if "function" not in spec:
        return _convert_value(spec, Model, key_path)
    try:
        function = pkgutil.resolve_name(str(spec["function"]))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key_path}: {error}; write `function` as module:name") from None
    return _convert_value(spec | {"function": function}, FunctionModel, key_path)


def _parse_designs(value: object) -> list[Design]:
    """Parse a list of design names, or a table of options by design name."""
    accepted_types: Any = list[str] | dict[str, dict[str, Any]]
    specs = _convert_value(value, accepted_types, "designs")
    options_by_name = specs if isinstance(specs, dict) else {name: {} for name in specs}
    return [
        _convert_value(options, get_design_type(name), f"designs.{name}")
        for name, options in options_by_name.items()
    ]


def _convert_value[T](value: object, target_type: type[T], key_path: str) -> T:
    """Convert the TOML `value` at `key_path`, or raise an `InputError` that names the key."""
    try:
        result: T = msgspec.convert(value, target_type)
    except InputError as error:
        raise InputError(_format_key_error(key_path, str(error))) from None
    except msgspec.ValidationError as error:
        raise InputError(_describe_validation_error(error, target_type, key_path)) from None
    return result


def _describe_validation_error(
    error: msgspec.ValidationError, target_type: object, key_path: str
) -> str:
    # The message has the form "PROBLEM" or "PROBLEM - at `$.nested.key`".
    problem, _, nested_path = str(error).partition(" - at `$")
    key_path = (key_path + nested_path.rstrip("`")).lstrip(".")
    remedy = "see the options with `contract-eval init`"
    if match := re.search(r"unknown field `(.*)`", problem):
        unknown_name = match[1]
        problem = f"unknown option `{unknown_name}`"
        field_names = () if nested_path else getattr(target_type, "__struct_fields__", ())
        if suggestions := difflib.get_close_matches(unknown_name, field_names, n=1):
            remedy = f"did you mean `{suggestions[0]}`?"
    return _format_key_error(key_path, f"{problem}; {remedy}")


def _format_key_error(key_path: str, message: str) -> str:
    return f"{key_path}: {message}" if key_path else message
