"""Measure latency, throughput and accuracy under a sweep of concurrency or arrival rate."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import chain

from contract_eval.cli.options import (
    add_cost_options,
    add_output_options,
    add_study_options,
    build_study,
    set_log_level,
)
from contract_eval.cli.process import ExitCode
from contract_eval.cli.run_output import write_run_output

EXAMPLE = "contract-eval load --data sample --model sim/steady --rate 5,20 --seconds 3"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_study_options(parser)

    group = parser.add_argument_group("load levels")
    group.add_argument(
        "--concurrency",
        metavar="N,N",
        type=_make_list_parser(int, "integers"),
        nargs="+",
        action="extend",
        help="closed loop: the requests in flight at each level (default: 1,2,4,8,16)",
    )
    group.add_argument(
        "--rate",
        metavar="R,R",
        type=_make_list_parser(float, "numbers"),
        nargs="+",
        action="extend",
        help="open loop: the arrivals per second at each level",
    )
    group.add_argument(
        "--poisson", action="store_true", help="use Poisson arrivals instead of evenly spaced ones"
    )
    group.add_argument("--requests", metavar="N", type=int, help="end each level after N requests")
    group.add_argument(
        "--seconds", "--duration", metavar="S", type=float, help="end each level after S seconds"
    )
    group.add_argument(
        "--warmup", metavar="N", type=int, help="start each level with N unmeasured requests"
    )

    group = parser.add_argument_group("what to measure")
    group.add_argument(
        "--stream",
        action="store_true",
        help="also measure the time to first token (TTFT) and per output token (TPOT)",
    )
    group.add_argument(
        "--latency-target",
        metavar="S",
        type=float,
        help="the latency SLO in seconds; exits with 1 if no level meets it",
    )
    group.add_argument(
        "--search",
        action="store_true",
        help="search for the highest arrival rate that meets --latency-target",
    )
    group.add_argument(
        "--defeat-cache",
        action="store_true",
        help="start each prompt with a random prefix, to prevent prefix caching",
    )
    group.add_argument(
        "--by-length",
        metavar="N",
        type=int,
        help="measure every level on each of N bands of contract length",
    )

    add_cost_options(parser)
    add_output_options(parser)


def _make_list_parser[T](convert: Callable[[str], T], type_name: str) -> Callable[[str], list[T]]:
    """Return an argparse `type` for comma-separated values, which errors call `type_name`."""

    def parse_list(text: str) -> list[T]:
        try:
            return [convert(value) for value in text.split(",")]
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"expected comma-separated {type_name}, got {text!r}"
            ) from None

    return parse_list


def _flatten_levels[T](level_lists: list[list[T]] | None) -> list[T] | None:
    return None if level_lists is None else list(chain.from_iterable(level_lists))


def execute(args: argparse.Namespace) -> ExitCode:
    """Run the command with the parsed `args`."""
    from contract_eval.report.load_report import analyze_load
    from contract_eval.runner.config import RunConfig
    from contract_eval.runner.display import show_dry_run
    from contract_eval.runner.load_test.executor import LoadTestExecutor
    from contract_eval.runner.plan.load_test import build_load_recipe

    set_log_level(args)
    study = build_study(args)
    design = build_load_recipe(
        concurrency=_flatten_levels(args.concurrency),
        rates=_flatten_levels(args.rate),
        poisson=args.poisson,
        requests=args.requests,
        seconds=args.seconds,
        warmup=args.warmup,
        stream=args.stream,
        latency_target=args.latency_target,
        search=args.search,
        defeat_cache=args.defeat_cache,
        by_length=args.by_length,
    )
    # A study file's `out` is not used, because a study and a load test cannot share a directory.
    output_directory = args.out or time.strftime("runs/load-%Y%m%d-%H%M%S")
    options = study.options({"yes": args.yes})
    config = RunConfig.from_options(study.dataset(), study.models, output_directory, options)
    if args.dry_run:
        forecast = LoadTestExecutor(design, config, exit_stack=None).forecast
        show_dry_run(forecast, requests=False, as_json=args.json)
        return ExitCode.SUCCESS
    with study.modules_importable(), ExitStack() as exit_stack:
        run = LoadTestExecutor(design, config, exit_stack).execute_plan()
    report = analyze_load(run)
    exit_code = write_run_output(
        run,
        write_page=report.write_html,
        print_report=lambda: print(report.to_json() if args.json else report),
    )
    if exit_code is ExitCode.SUCCESS and not report.meets_target:
        return ExitCode.TARGET_MISSED
    return exit_code
