"""The names of a run's prompts, each of which makes a variant of every model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from contract_eval.data.files import expand_path, read_text
from contract_eval.errors import InputError
from contract_eval.task.instructions import DEFAULT_TASK

# In place of a prompt file, this selects the default task.
DEFAULT_PROMPT_NAME = "default"

# One task text, or texts by name. None is the default task.
type Prompts = str | dict[str, str | None] | None


def name_prompts(prompt: object) -> Prompts:
    """Return the `prompt` option as one text, or as texts by name.

    A list of one text is that text. The texts of a longer list are named by position, from 1.

    Raises:
        InputError: There is no text, a name is blank, or two names have the same text.
    """
    if isinstance(prompt, list | tuple):
        if len(prompt) == 1:
            return name_prompts(prompt[0])
        prompt = {str(position): text for position, text in enumerate(prompt, 1)}
    if prompt is None or isinstance(prompt, str):
        return prompt
    if not isinstance(prompt, Mapping):
        raise InputError("`prompt` takes the text itself: read the file, or use `prompt_file`")
    if not prompt:
        raise InputError("`prompt` is empty: give at least one text, or omit it")
    names_by_text: dict[str, str] = {}
    for name, text in prompt.items():
        if not (isinstance(name, str) and name.strip()):
            raise InputError(f"the name of a prompt must be a non-blank string, got {name!r}")
        if not (text is None or (isinstance(text, str) and text.strip())):
            raise InputError(f"prompt {name!r} must be a non-blank text or None, got {text!r}")
        if (first_name := names_by_text.setdefault(text or DEFAULT_TASK, name)) != name:
            raise InputError(
                f"the prompts {first_name!r} and {name!r} have the same text: edit or remove one"
            )
    return dict(prompt)


def read_prompt(path: Path) -> str:
    """Return the text of the prompt file at `path`, without surrounding whitespace.

    Raises:
        InputError: The file is unreadable or empty.
    """
    prompt = read_text(path).strip()
    if not prompt:
        raise InputError(f"{path} is empty: write the instructions in it")
    return prompt


def read_prompt_files(locations: Sequence[str], base_directory: Path = Path()) -> Prompts:
    """Return the text of one prompt file, or the texts of several by name.

    Args:
        locations: The files. `default` is the default task, unless a file has that name.
        base_directory: The directory that relative paths are resolved against.

    Raises:
        InputError: A file is unreadable or empty, or is given twice.
    """
    paths = [base_directory / expand_path(location) for location in locations]
    texts = [
        None if location == DEFAULT_PROMPT_NAME and not path.is_file() else read_prompt(path)
        for location, path in zip(locations, paths, strict=True)
    ]
    if len(texts) == 1:
        return texts[0]
    paths = [path.absolute() for path in paths]
    return {_name_file(path, paths): text for path, text in zip(paths, texts, strict=True)}


def _name_file(path: Path, all_paths: Sequence[Path]) -> str:
    """Return the stem of `path`, or the shortest end of it that no other of `all_paths` has."""
    if sum(other.stem == path.stem for other in all_paths) == 1:
        return path.stem
    for part_count in range(1, len(path.parts) + 1):
        parts = path.parts[-part_count:]
        if sum(other.parts[-part_count:] == parts for other in all_paths) == 1:
            return "/".join(parts)
    raise InputError(f"the prompt file {path} is given twice: remove one")
