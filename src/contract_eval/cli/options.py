"""The options that several commands share, and the study that they describe."""

import argparse
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from contract_eval.runner.study_file import StudyFile

type ArgumentGroup = argparse._ArgumentGroup

_STUDY_OPTION_NAMES = (
    "data",
    "out",
    "checklist",
    "labels",
    "label_set",
    "skip_unreadable",
    "group_by_directory",
    "limit",
    "budget",
    "timeout",
)


def add_label_override_option(group: ArgumentGroup) -> None:
    """Add to `group` the `--labels` option of the commands that score recorded results."""
    group.add_argument(
        "--labels",
        metavar="FILE",
        action="append",
        help="gold labels that override the stored ones; repeatable",
    )


def add_split_option(group: ArgumentGroup) -> None:
    """Add to `group` the `--split` option of the commands that read recorded results."""
    group.add_argument(
        "--split",
        choices=("dev", "holdout", "all"),
        help="the contracts to read, in a run with a holdout (default: dev, which hides it)",
    )


def add_miss_cost_option(group: ArgumentGroup) -> None:
    """Add `--miss-cost` to `group`. It is parsed as `miss_costs`, a list of (label, cost)."""
    group.add_argument(
        "--miss-cost",
        dest="miss_costs",
        metavar="LABEL=X",
        type=_parse_miss_cost,
        action="extend",
        nargs="+",
        help="the cost of a false negative for this label (default: 1)",
    )


def _parse_miss_cost(text: str) -> tuple[str, float]:
    label, _, cost = text.rpartition("=")
    try:
        return label, float(cost)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected LABEL=NUMBER, as in contradiction=5, got {text!r}"
        ) from None


def add_study_options(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` the study file and the options that select the data and the models."""
    parser.add_argument(
        "study", nargs="?", metavar="STUDY.toml", help="a study file; options override its values"
    )
    group = parser.add_argument_group("contracts and questions")
    group.add_argument(
        "--data",
        metavar="SOURCE",
        help="a directory or file of contracts, sample, or contractnli:test",
    )
    group.add_argument(
        "--checklist", metavar="FILE", help="the hypotheses, as CSV, XLSX or one per line"
    )
    group.add_argument(
        "--labels",
        metavar="FILE",
        action="append",
        help="the gold labels (ground truth), as CSV or XLSX; repeatable",
    )
    group.add_argument("--label-set", metavar="A,B|FILE", help="the allowed labels, such as yes,no")
    group.add_argument("--limit", metavar="N", type=int, help="use only the first N contracts")
    group.add_argument(
        "--exclude",
        metavar="GLOB",
        action="append",
        help="leave out the files and subdirectories that match, such as '*.xlsx' or drafts; "
        "repeatable",
    )
    group.add_argument(
        "--skip-unreadable",
        action="store_true",
        default=None,
        help="leave out files that cannot be read, and list them in the plan and the report",
    )
    group.add_argument(
        "--group-by-directory",
        action="store_true",
        default=None,
        help="treat the files of each subdirectory as one contract",
    )

    group = parser.add_argument_group("models")
    group.add_argument(
        "--model",
        action="append",
        metavar="PROVIDER/ID",
        help="a model to evaluate, or the name of one in the study file; repeatable",
    )
    group.add_argument(
        "--prompt",
        metavar="FILE",
        action="append",
        help="a text file that replaces the default task instructions, or `default`; repeat it to "
        "run each model with each prompt",
    )


def add_cost_options(parser: argparse.ArgumentParser) -> ArgumentGroup:
    """Add the budget and timeout options to `parser`, and return their group."""
    group = parser.add_argument_group("cost and limits")
    group.add_argument(
        "--budget", metavar="USD", type=float, help="the cost limit for the whole run directory"
    )
    group.add_argument(
        "--yes", action="store_true", help="proceed without a budget even above 5 USD"
    )
    group.add_argument(
        "--timeout",
        metavar="S",
        type=float,
        help="the timeout of each attempt, in seconds (default: 900)",
    )
    return group


def add_output_options(parser: argparse.ArgumentParser) -> ArgumentGroup:
    """Add to `parser` the output options of the commands that send, and return their group."""
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out", metavar="DIR", help="the run directory; the same command resumes it"
    )
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument("--verbose", action="store_true", help="log every failed attempt")
    group.add_argument(
        "--dry-run", action="store_true", help="print the forecast, and send nothing"
    )
    return group


def set_log_level(args: argparse.Namespace) -> None:
    """Set the library's log level from `args.verbose`."""
    from contract_eval.engine.log import LOGGER_NAME

    logging.getLogger(LOGGER_NAME).setLevel(logging.DEBUG if args.verbose else logging.WARNING)


def build_study(args: argparse.Namespace) -> StudyFile:
    """Return the study file in `args`, or an empty study, with the shared options applied.

    Raises:
        InputError: The study file or the prompt file is unreadable or invalid.
    """
    from contract_eval.runner.study_file import StudyFile, read_study
    from contract_eval.task.prompt_variants import read_prompt_files

    study = read_study(args.study) if args.study else StudyFile()
    apply_overrides(study, args, _STUDY_OPTION_NAMES)
    if args.exclude:
        file_globs = [study.exclude] if isinstance(study.exclude, str) else study.exclude
        study.exclude = [*file_globs, *args.exclude]
    if args.prompt:
        study.prompt = read_prompt_files(args.prompt)
        study.prompts = None
    if args.model:
        models_by_name = {model.name or getattr(model, "id", None): model for model in study.models}
        study.models = [models_by_name.get(name, name) for name in args.model]
    return study


def apply_overrides(study: StudyFile, args: argparse.Namespace, names: Iterable[str]) -> None:
    """Copy each option in `names` from `args` to `study`, unless it is None."""
    for name in names:
        value = getattr(args, name)
        if value is not None:
            setattr(study, name, value)
