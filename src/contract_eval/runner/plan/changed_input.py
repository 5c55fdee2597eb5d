"""The error that refuses an edit to a run directory, and points to a new run from it."""

from pathlib import Path

from contract_eval.errors import ResumeError


class ChangedInputError(ResumeError):
    """The input differs from that of stored answers, and needs a new run with `from_run`.

    Attributes:
        advice: The message up to the point where it says how to start that run.
    """

    advice: str


def make_changed_input_error(
    run_directory: Path, problem: str, remedy: str = "revert that change"
) -> ChangedInputError:
    """Return the error for `problem` in `run_directory`, which `remedy` would also solve."""
    advice = (
        f"{problem}: {remedy}, or use a new output directory, which takes this run's labels and "
        "its answers to unchanged requests"
    )
    error = ChangedInputError(f"{advice} if you pass from_run={str(run_directory)!r}")
    error.advice = advice
    return error
