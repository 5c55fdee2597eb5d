"""Reloading of a run's contracts from their source, since a run directory stores only hashes."""

import os
from collections.abc import Collection, Mapping

from contract_eval.analysis.formatting import format_count, format_list
from contract_eval.data.files import StrPath
from contract_eval.data.loader import find_contract_texts
from contract_eval.errors import InputError
from contract_eval.store.manifest import DataEntry

# Displayed for a contract whose text has changed. Its decisions stay in the sampling order.
UNAVAILABLE_TEXT = (
    "The text that the models read is unavailable: the file is missing, was edited, or is read "
    "differently by this version. Label from the original document, or skip this decision."
)

_REMEDY = "pass the contracts that the run used as --data"
_MAX_LISTED_IDS = 5


def load_verified_texts(
    data: DataEntry, contract_ids: Collection[str], source: StrPath | None
) -> dict[str, str]:
    """Return contract texts by id, exactly as the models read them.

    Texts are matched by SHA-256, so a file may have been renamed. A contract that is missing
    or modified has `UNAVAILABLE_TEXT`.

    Args:
        data: The run's dataset entry.
        contract_ids: Ids of the contracts to load.
        source: Location of the contracts, or None for the location recorded in `data`.

    Raises:
        InputError: If the location is unknown or unreadable, or has none of the contracts.
    """
    location = get_contract_location(data, source)
    if location is None:
        raise InputError(f"the run does not record the location of its contracts; {_REMEDY}")
    hashes = {contract_id: data.contracts[contract_id].sha256 or "" for contract_id in contract_ids}
    try:
        texts_by_hash = find_contract_texts(location, data.files, hashes)
    except InputError as error:
        if source:
            raise
        raise InputError(
            f"cannot load the contracts from their recorded location ({error}); {_REMEDY}"
        ) from None
    texts = {name: texts_by_hash.get(digest, UNAVAILABLE_TEXT) for name, digest in hashes.items()}
    if texts and all(text == UNAVAILABLE_TEXT for text in texts.values()):
        raise InputError(f"{os.fspath(location)}: {describe_unavailable_texts(texts)}")
    return texts


def describe_unavailable_texts(texts: Mapping[str, str]) -> str | None:
    """Return a message that names the contracts that have `UNAVAILABLE_TEXT`, if there are any."""
    contract_ids = [name for name, text in texts.items() if text == UNAVAILABLE_TEXT]
    if not contract_ids:
        return None
    return (
        f"{format_count(len(contract_ids), 'contract')} missing or modified since the run "
        f"({_format_ids(contract_ids)}); {_REMEDY}"
    )


def get_contract_location(data: DataEntry, source: StrPath | None) -> StrPath | None:
    """Return `source`, or else the recorded location or the built-in name of `data`, if any."""
    if location := source or data.source:
        return location
    if data.name == "sample" or data.name.startswith("contractnli:"):
        return data.name
    return None


def _format_ids(contract_ids: list[str]) -> str:
    names = [repr(contract_id) for contract_id in contract_ids[:_MAX_LISTED_IDS]]
    if len(contract_ids) > _MAX_LISTED_IDS:
        names.append("others")
    return format_list(names)
