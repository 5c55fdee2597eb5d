"""List the decisions that differ between two runs or models, and fail on a regression."""

import argparse
import sys

from contract_eval.cli.options import (
    add_label_override_option,
    add_miss_cost_option,
    add_split_option,
)
from contract_eval.cli.process import ExitCode

EXAMPLE = "contract-eval compare runs/main runs/branch --junit gate.xml"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "old", metavar="OLD[#MODEL]", help="the reference run, or one of its models"
    )
    parser.add_argument("new", metavar="NEW[#MODEL]", help="the run or model under test")

    group = parser.add_argument_group("output")
    group.add_argument(
        "--markdown", action="store_true", help="print Markdown for a pull request comment"
    )
    group.add_argument("--html", metavar="FILE", help="also write a self-contained HTML page")
    group.add_argument("--junit", metavar="FILE", help="also write the checks as JUnit XML")

    group = parser.add_argument_group("scoring")
    add_label_override_option(group)
    add_miss_cost_option(group)
    add_split_option(group)

    group = parser.add_argument_group("thresholds")
    group.add_argument(
        "--max-regressions",
        type=int,
        metavar="N",
        help="fail if more than N decisions regress, significant or not; replaces the default rule",
    )
    group.add_argument(
        "--max-accuracy-drop",
        type=float,
        metavar="X",
        help="fail if accuracy drops by more than X (0.02 is 2 percentage points); replaces the "
        "default rule",
    )
    group.add_argument(
        "--max-left-out",
        type=float,
        metavar="X",
        help="the maximum fraction of the old decisions that are not compared (default: 0.05)",
    )
    group.add_argument(
        "--max-cost-ratio",
        type=float,
        metavar="X",
        help="also fail if the mean cost exceeds X times the old one",
    )
    group.add_argument(
        "--max-latency-ratio",
        type=float,
        metavar="X",
        help="also fail if the median latency exceeds X times the old one",
    )


def execute(args: argparse.Namespace) -> ExitCode:
    """Run the command with the parsed `args`."""
    from contract_eval.data.files import expand_path, write_atomically
    from contract_eval.report.gate_result import compare
    from contract_eval.report.render.gate import render_one_line_summary

    result = compare(
        args.old,
        args.new,
        max_regressions=args.max_regressions,
        max_accuracy_drop=args.max_accuracy_drop,
        max_cost_ratio=args.max_cost_ratio,
        max_latency_ratio=args.max_latency_ratio,
        max_left_out=args.max_left_out,
        labels=args.labels,
        miss_costs=dict(args.miss_costs or ()),
        split=args.split,
    )
    if args.html:
        result.write_html(args.html)
    if args.junit:
        with write_atomically(expand_path(args.junit)) as temporary_path:
            temporary_path.write_text(result.junit(), encoding="utf-8")
    print(result.markdown() if args.markdown else result)
    if sys.stdout.isatty():  # the list of changes may have scrolled the verdict off the screen
        print(f"\n{render_one_line_summary(result.pairs)}")
    return ExitCode.SUCCESS if result.passed else ExitCode.GATE_FAILED
