"""Resolving the user's model and design specifications to validated objects."""

from collections.abc import Collection, Iterable, Iterator

import msgspec

from contract_eval.designs import DEFAULT_DESIGNS, DESIGNS, Baseline, Design, Grouping, is_built_in
from contract_eval.designs.load import LoadDesign
from contract_eval.errors import InputError
from contract_eval.runner.clients.base import ClientOptions, ModelClient
from contract_eval.runner.clients.function import FunctionModelClient, get_function_model_name
from contract_eval.runner.clients.http import HttpModelClient
from contract_eval.runner.config import RunConfig
from contract_eval.task.models import FunctionModel, Model, ModelSpec

# "wording" is not reserved, because a format 1 run may have a custom design of that name.
_RESERVED_DESIGN_NAMES = (*DEFAULT_DESIGNS, Grouping.name, LoadDesign.name)


def resolve_models(options: ClientOptions) -> list[ModelClient]:
    """Create a client for each model in `options.config`, or for each of its prompt variants.

    Raises:
        InputError: There is no model, a model is invalid, or two models have the same name.
    """
    models = options.config.models
    clients: dict[str, ModelClient] = {}
    for spec in [models] if isinstance(models, ModelSpec) else models:
        for client in _create_variants(Model(spec) if isinstance(spec, str) else spec, options):
            if client.name in clients:
                raise InputError(f"two models are named {client.name!r}: give each a unique `name`")
            clients[client.name] = client
    if not clients:
        raise InputError("no model is given: add one, such as sim/steady")
    return list(clients.values())


def _create_variants(model: Model | FunctionModel, options: ClientOptions) -> Iterator[ModelClient]:
    """Yield a client for each of the run's named prompts, or one if `model` has its own prompt."""
    if not isinstance(model, Model | FunctionModel):
        raise InputError(
            f"a {type(model).__name__} is not a model: pass 'PROVIDER/ID', a Model, "
            "or FunctionModel(function, version=...)"
        )
    prompts = options.config.prompt
    if model.prompt or not isinstance(prompts, dict):
        yield _create_client(model, options)
        return
    for prompt_name in prompts:
        client = _create_client(model, msgspec.structs.replace(options, prompt_name=prompt_name))
        client.rename_as_variant(prompt_name)
        yield client


def _create_client(model: Model | FunctionModel, options: ClientOptions) -> ModelClient:
    try:
        if isinstance(model, Model):
            return HttpModelClient(validate_options(model), options)
        return FunctionModelClient(model, options)
    except InputError as error:
        raise InputError(f"model {_get_model_name(model)!r}: {error}") from None


def _get_model_name(model: Model | FunctionModel) -> str:
    if model.name:
        return model.name
    return model.id if isinstance(model, Model) else get_function_model_name(model)


def resolve_designs(config: RunConfig) -> list[Design]:
    """Return the designs of `config`, in execution order.

    The baseline comes first, so that no other design warms a provider's prompt cache for it.
    `config.panel`, `config.anchors` and `config.repeats` override the option of that name in each
    built-in design that has one.

    Raises:
        InputError: There is no design, a name is unknown or reserved, or an option is invalid.
    """
    specs = DEFAULT_DESIGNS if config.designs is None else config.designs
    overrides = {"panel": config.panel, "anchors": config.anchors, "repeats": config.repeats}
    designs: dict[str, Design] = {}
    for spec in [specs] if isinstance(specs, str) else specs:
        design = get_design_type(spec)() if isinstance(spec, str) else spec
        if is_built_in(design) and isinstance(design, msgspec.Struct):
            changes = {
                name: value
                for name, value in overrides.items()
                if value is not None and name in design.__struct_fields__
            }
            design = validate_options(msgspec.structs.replace(design, **changes))
        elif design.name in _RESERVED_DESIGN_NAMES:
            raise InputError(f"the design name {design.name!r} is taken: choose another")
        designs[design.name] = design
    if not designs:
        raise InputError(f"no design is given: use one of {', '.join(DESIGNS)}")
    return sorted(designs.values(), key=lambda design: design.name != Baseline.name)


def get_design_type(name: str) -> type[Design]:
    """Return the class of the built-in design `name`.

    Raises:
        InputError: No built-in design has that name.
    """
    if name not in DESIGNS:
        raise InputError(f"unknown design {name!r}: use one of {', '.join(DESIGNS)}")
    return DESIGNS[name]


def check_prompt_names(clients: Iterable[ModelClient], design_names: Collection[str]) -> None:
    """Check that each key in the `prompts` of `clients` is built in or is in `design_names`.

    Raises:
        InputError: A key names no design.
    """
    for client in clients:
        for name in client.custom_instructions:
            if name not in design_names and name not in DESIGNS:
                raise InputError(f"model {client.name!r}: `prompts` names no design: {name!r}")


def validate_options[OptionsT: msgspec.Struct](options: OptionsT) -> OptionsT:
    """Return a validated copy of `options`.

    msgspec checks types and constraints only when it decodes, so a struct that was constructed in
    Python is converted to built-in types and back.

    Raises:
        InputError: A field has an invalid type or value.
    """
    try:
        return msgspec.convert(msgspec.to_builtins(options), type(options))
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{error}: correct that option".replace("`$.", "`")) from None
