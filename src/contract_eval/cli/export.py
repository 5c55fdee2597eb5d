"""Export a run's results as tidy CSV, or in the published study's JSON Lines format."""

import argparse
import sys

from contract_eval.cli.options import add_label_override_option, add_split_option
from contract_eval.cli.process import ExitCode

EXAMPLE = "contract-eval export runs/first --out decisions.csv"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "source", metavar="SOURCE", help="a run directory or a predictions.jsonl file"
    )
    group = parser.add_argument_group("output")
    group.add_argument(
        "--format",
        choices=("csv", "jev-benchmark"),
        help="one row per decision, or the published study's JSON Lines format (default: by the "
        "extension of --out)",
    )
    group.add_argument("--out", metavar="FILE", required=True, help="a .csv or .jsonl file")
    group = parser.add_argument_group("scoring")
    add_label_override_option(group)
    add_split_option(group)


def execute(args: argparse.Namespace) -> ExitCode:
    """Run the command with the parsed `args`."""
    from contract_eval.store.export import export

    output_path = export(
        args.source, format=args.format, out=args.out, labels=args.labels, split=args.split
    )
    print(f"Wrote {output_path}", file=sys.stderr)
    return ExitCode.SUCCESS
