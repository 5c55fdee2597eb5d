"""Evaluate models on contracts, or resume a run."""

import argparse
import sys
from typing import TYPE_CHECKING

from contract_eval.cli.options import (
    ArgumentGroup,
    add_cost_options,
    add_miss_cost_option,
    add_output_options,
    add_study_options,
    apply_overrides,
    build_study,
    set_log_level,
)
from contract_eval.cli.process import ExitCode
from contract_eval.cli.run_chain import (
    format_next_command,
    format_options,
    inherit_arguments,
    record_command,
)
from contract_eval.cli.run_output import show_run
from contract_eval.errors import InputError

if TYPE_CHECKING:
    from contract_eval.runner.study_file import StudyFile

EXAMPLE = r"""contract-eval run --data contracts --checklist checklist.csv \
    --model openai/gpt-5.6-luna --model typesafe/jev-1.13.0 \
    --budget 5 --out runs/first"""

# The flags among these default to None, so that an omitted flag keeps the study file's value.
_RUN_OPTION_NAMES = (
    "panel",
    "anchors",
    "repeats",
    "concurrency",
    "rpm",
    "tpm",
    "paper",
    "quotes",
    "batch",
    "from_run",
    "keep_labels",
    "holdout",
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_study_options(parser)
    _add_design_options(parser.add_argument_group("what to measure"))
    _add_chain_options(parser.add_argument_group("editing and running again"))
    _add_sending_options(add_cost_options(parser))
    group = add_output_options(parser)
    group.add_argument(
        "--show-requests",
        action="store_true",
        help="like --dry-run, and also print the exact first request of each condition",
    )
    group.add_argument(
        "--show-text",
        metavar="ID",
        help="print the text of this contract as a model receives it, and exit",
    )


def _add_design_options(group: ArgumentGroup) -> None:
    group.add_argument(
        "--design",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="baseline, stability, grouping or wording (default: baseline and stability)",
    )
    group.add_argument(
        "--panel",
        metavar="N|all",
        type=_parse_sample_size,
        help="the number of contracts for each design other than the baseline (default: up to 30)",
    )
    group.add_argument(
        "--anchors",
        metavar="N|all",
        type=_parse_sample_size,
        help="the number of hypotheses per contract that are tested for stability (default: 1)",
    )
    group.add_argument(
        "--repeats",
        metavar="N",
        type=int,
        help="send each request N times (default: 3 for stability, otherwise 1)",
    )
    group.add_argument(
        "--quotes",
        action="store_true",
        default=None,
        help="ask the models to quote the passages that support each label",
    )
    add_miss_cost_option(group)
    group.add_argument(
        "--paper",
        action="store_true",
        default=None,
        help="apply the published study's rules: one request in flight, no retries and no "
        "unwrapping of responses",
    )


def _add_chain_options(group: ArgumentGroup) -> None:
    group.add_argument(
        "--from",
        dest="from_run",
        metavar="RUN",
        help="start from an earlier run: take its labels, its holdout and its answers to identical "
        "requests, and its options too unless a study file or --data and --model are given",
    )
    group.add_argument(
        "--keep-labels",
        metavar="ID",
        action="extend",
        nargs="+",
        help="keep the labels of these hypotheses, although their wording changed",
    )
    group.add_argument(
        "--holdout",
        metavar="FRACTION",
        type=float,
        help="hide the results of this fraction of the contracts until --split holdout",
    )


def _add_sending_options(group: ArgumentGroup) -> None:
    group.add_argument(
        "--concurrency", metavar="N", type=int, help="the maximum requests in flight per provider"
    )
    group.add_argument(
        "--rpm", metavar="N", type=float, help="the maximum requests per minute per provider"
    )
    group.add_argument(
        "--tpm", metavar="N", type=float, help="the maximum tokens per minute per provider"
    )
    group.add_argument(
        "--batch",
        action="store_true",
        default=None,
        help="use the providers' batch APIs, which cost half and can take up to a day",
    )
    group.add_argument(
        "--collect-batches",
        action="store_true",
        help="wait for every open batch job in --out, record its results, and send nothing",
    )
    group.add_argument(
        "--cancel-batches",
        action="store_true",
        help="cancel every open batch job in --out, record its partial results, and send nothing",
    )


def _parse_sample_size(text: str) -> int | str:
    if text == "all":
        return text
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected an integer or 'all', got {text!r}") from None


def execute(args: argparse.Namespace) -> ExitCode:
    """Run the command with the parsed `args`."""
    from contract_eval.runner.plan.changed_input import ChangedInputError

    set_log_level(args)
    inherited_options = inherit_arguments(args)
    if inherited_options:
        print(f"Inherited options: {format_options(inherited_options)}", file=sys.stderr)
    full_args = argparse.Namespace(**vars(args) | inherited_options)
    study = build_study(full_args)
    if args.show_text is not None:
        _print_contract_text(study, args.show_text)
        return ExitCode.SUCCESS
    _apply_run_options(study, full_args)
    try:
        return _run_study(study, full_args)
    except ChangedInputError as error:
        command = format_next_command(args, study.out or "")
        raise InputError(f"{error.advice}:\n  {command}") from None


def _run_study(study: StudyFile, args: argparse.Namespace) -> ExitCode:
    from contract_eval.runner.study_file import read_study

    if args.dry_run or args.show_requests:
        _print_forecast(study, args)
        return ExitCode.SUCCESS
    if args.collect_batches or args.cancel_batches:
        if args.study:  # a model that --model excludes may have open jobs too
            study.models = [*study.models, *read_study(args.study).models]
        return show_run(
            study.run(collect_batches=args.collect_batches, cancel_batches=args.cancel_batches),
            as_json=args.json,
            resume_hint="The command that started the run sends the pending trials.",
        )
    study.set_command(record_command(args))
    return show_run(study.run(yes=args.yes), as_json=args.json)


def _apply_run_options(study: StudyFile, args: argparse.Namespace) -> None:
    apply_overrides(study, args, _RUN_OPTION_NAMES)
    if args.miss_costs:
        study.miss_costs = (study.miss_costs or {}) | dict(args.miss_costs)
    if args.design:
        designs_by_name = {design.name: design for design in study.designs or ()}
        study.designs = [designs_by_name.get(name, name) for name in args.design]


def _print_forecast(study: StudyFile, args: argparse.Namespace) -> None:
    from contract_eval.runner.display import show_dry_run

    if args.collect_batches or args.cancel_batches:
        flag = "--cancel-batches" if args.cancel_batches else "--collect-batches"
        raise InputError(f"{flag} has no dry run: --dry-run alone counts the requests in open jobs")
    show_dry_run(study.dry_run(), requests=args.show_requests, as_json=args.json)


def _print_contract_text(study: StudyFile, contract_id: str) -> None:
    from contract_eval.data.loader import load_contract_text
    from contract_eval.report.display_text import escape_control_characters

    if study.data is None:
        raise InputError("no data is given: pass --data")
    text = load_contract_text(
        study.data,
        contract_id,
        checklist=study.checklist,
        labels=study.labels,
        label_set=study.label_set,
        exclude=study.exclude,
        group_by_directory=study.group_by_directory,
    )
    if sys.stdout.isatty():
        text = "\n".join(map(escape_control_characters, text.expandtabs().split("\n")))
    print(text)
