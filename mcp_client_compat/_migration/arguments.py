"""The mapping of an old operation's arguments to the parameters of its successor."""

import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Any

from mcp_client_compat._migration.applicability import is_ignored_by
from mcp_client_compat._migration.descriptions import find_documented_default
from mcp_client_compat._migration.operations import Operation
from mcp_client_compat._migration.parameters import Parameter
from mcp_client_compat._protocol.wire import Json
from mcp_client_compat._schema.branches import get_value_key
from mcp_client_compat._schema.renames import ParameterProfile, match_parameters
from mcp_client_compat._schema.traversal import ParameterPath
from mcp_client_compat._utils.words import extract_content_words, extract_terms

type Renames = dict[Parameter, ParameterPath]
"""The new path of each old parameter that has moved."""


def match_arguments(old: Operation, new: Operation, repeated_renames: Container[tuple[str, str]] = ()) -> Renames:
    """Return the new path of each parameter of `old` that was renamed or moved in `new`.

    `repeated_renames` has the (old, new) pairs of parameter names that were renamed in several tools.
    """
    old_children, new_children = _group_by_parent(old), _group_by_parent(new)
    renames: Renames = {}
    # Walk both schemas breadth first. Each queue item is an old object and the new object that corresponds to it.
    queue: list[tuple[ParameterPath, ParameterPath]] = [((), ())]
    for old_parent, new_parent in queue:
        sources, targets = old_children.get(old_parent, {}), new_children.get(new_parent, {})
        removed = [source for name, source in sources.items() if name not in targets]
        added = [target for name, target in targets.items() if name not in sources]
        matches = {source: targets[name] for name, source in sources.items() if name in targets}
        if removed and added:
            # Match whole objects first. An object without a match may be a wrapper that was added or removed, so its
            # properties are matched instead.
            objects = _match_by_similarity(
                [source for source in removed if source.has_properties], added, new, repeated_renames
            )
            removed = list(_expand_wrappers((source for source in removed if source not in objects), old_children))
            added = list(_expand_wrappers((target for target in added if target not in objects.values()), new_children))
            # Match the remaining parameters in three passes, from the strongest evidence to the weakest.
            moves = objects | _match_by_discriminator_label(removed, added, new)
            moves |= _match_by_similarity(*_find_unmatched(removed, added, moves), new, repeated_renames)
            moves |= _match_required(*_find_unmatched(removed, added, moves), new)
            renames |= {source: target.path for source, target in moves.items()}
            matches |= moves
            # If one new object accepts any property, such as `params`, the unmatched arguments move into it.
            containers = [target for target in added if target.is_open_object and target not in moves.values()]
            if len(containers) == 1 and not old_parent:
                path = containers[0].path
                renames |= {source: (*path, source.path[-1]) for source in removed if source not in moves}
        queue += [(source.path, target.path) for source, target in matches.items() if source.path in old_children]
    return renames


def _group_by_parent(operation: Operation) -> dict[ParameterPath, dict[str, Parameter]]:
    """Return the parameters that `operation` uses and that its caller supplies, by parent path and name."""
    children: dict[ParameterPath, dict[str, Parameter]] = {}
    fixed_names = operation.discriminator_arguments.keys()
    for path, parameter in operation.tool.parameters.items():
        if path[0] not in fixed_names and not is_ignored_by(parameter, operation):
            children.setdefault(path[:-1], {})[path[-1]] = parameter
    return children


def _expand_wrappers(
    parameters: Iterable[Parameter], children: Mapping[ParameterPath, Mapping[str, Parameter]]
) -> Iterator[Parameter]:
    """Yield `parameters`, with each object that has `children` replaced by them. An array is not replaced."""
    for parameter in parameters:
        is_wrapper = parameter.path in children and "array" not in parameter.types
        yield from children[parameter.path].values() if is_wrapper else [parameter]


def _find_unmatched(
    removed: list[Parameter], added: list[Parameter], moves: Mapping[Parameter, Parameter]
) -> tuple[list[Parameter], list[Parameter]]:
    targets = set(moves.values())
    return [source for source in removed if source not in moves], [item for item in added if item not in targets]


def _match_by_discriminator_label(
    removed: list[Parameter], added: list[Parameter], new: Operation
) -> dict[Parameter, Parameter]:
    """Match the parameters whose names differ only by a discriminator value of `new`.

    For example, `format` matches `video_format` if the value is "video".
    """
    label_terms = extract_terms(new.label)
    targets = {extract_terms(target.spaced_name) - label_terms: target for target in added}
    sources = {extract_terms(source.spaced_name) - label_terms: source for source in removed}
    pairs = ((source, targets[terms]) for terms, source in sources.items() if terms in targets)
    return {source: target for source, target in pairs if new.do_names_differ_by_label(source, target)}


def _match_by_similarity(
    removed: Collection[Parameter],
    added: Collection[Parameter],
    new: Operation,
    repeated_renames: Container[tuple[str, str]] = (),
    **thresholds: float,
) -> dict[Parameter, Parameter]:
    if not removed:
        return {}
    return match_parameters(
        {source: _make_profile(source, source.description) for source in removed},
        {target: _make_profile(target, new.describe_parameter(target)) for target in added},
        repeated_renames,
        **thresholds,
    )


def _make_profile(parameter: Parameter, description: str) -> ParameterProfile:
    return ParameterProfile.from_schema(parameter.path[-1], parameter.schema, parameter.tool.schema, description)


def _match_required(removed: list[Parameter], added: list[Parameter], new: Operation) -> dict[Parameter, Parameter]:
    """Match each new required parameter to the most similar of `removed`, since no call works without a value."""
    required = [target for target in added if target.is_required and not target.parent and not target.is_open_object]
    return _match_by_similarity(
        [source for source in removed if source.is_required] or removed, required, new, min_similarity=0
    )


def diff_defaults(source: Parameter, target: Parameter) -> str | None:
    """Return "from OLD to NEW" if the default differs between `source` and `target`, or else `None`.

    A default comes from the `default` keyword, or else from the parameter's description.
    """
    if source.is_required:
        return None
    old_default, new_default = format_default(source), format_default(target)
    mapped_default = match_enum_values(source, target).get(old_default, old_default)
    if source.default is not None and target.default is not None:
        is_changed = mapped_default != new_default
    elif old_default and new_default:  # A documented default is parsed in lowercase.
        is_changed = mapped_default.lower() != new_default.lower()
    elif source.default is not None:  # The default is gone, which is harmless only if it was empty.
        is_changed = source.default not in ("", [], {})
    elif target.default is not None:  # In an update tool, even a falsy new default may overwrite a stored value.
        is_changed = bool(target.default) or "update" in extract_content_words(source.tool.name)
    else:  # At most one description states a default, which matters only if it enables a flag.
        is_changed = "true" in (old_default, new_default)
    return f"from {old_default or 'unspecified'} to {new_default or 'unspecified'}" if is_changed else None


def format_default(parameter: Parameter) -> str:
    """Return the declared or else the documented default of `parameter` as text. It is empty if there is neither."""
    if parameter.default is None:
        return find_documented_default(parameter.description) or ""
    return parameter.default if isinstance(parameter.default, str) else get_value_key(parameter.default)


def match_enum_values(source: Parameter, target: Parameter) -> Json:
    """Map each enum value that `source` has and `target` lacks to its new spelling, such as "in-use" to "IN_USE".

    A value without a new spelling is omitted. The result is empty if any match is ambiguous.
    """
    old_values, new_values = (
        dict.fromkeys(value for value in side.enum_values if isinstance(value, str)) for side in (source, target)
    )
    added = [value for value in new_values if value not in old_values]
    added_by_key = {_normalize_value(value): value for value in added}
    mapping: dict[str, Any] = {
        value: added_by_key[key]
        for value in old_values
        if value not in new_values and (key := _normalize_value(value)) in added_by_key
    }
    return mapping if len(added_by_key) == len(added) and len(set(mapping.values())) == len(mapping) else {}


def _normalize_value(value: str) -> str:
    """Remove case and the separators between words. "-date" stays distinct from "date", and "c++" from "c"."""
    return re.sub(r"(?<=[^\W\d_])[\s_-](?=[^\W_])", "", value).casefold()
