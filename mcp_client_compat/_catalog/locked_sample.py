"""The lockfile record of a sample (a call in the `samples` setting), and the changes between two such records."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from mcp_client_compat._diff.change import Change, LevelOverrides, apply_level_overrides, make_change
from mcp_client_compat._schema.result_shape import ResultShape
lazy from mcp_client_compat._diff.shapes import diff_shapes

type SampleKey = tuple[str, str]
"""A sample's tool and the digest of its arguments."""


class LockedSample(BaseModel):
    """The outcome of one sample. It holds no value from the arguments or the result.

    Attributes:
        tool: The name that was called.
        argument_names: The sorted top-level names of the arguments.
        arguments_digest: Identifies the arguments, since other arguments may have another shape of result.
        hints: The annotation hints, such as `readOnlyHint`, of the tool that the call reached, with defaults applied.
        shape: The shape of the result, after adapters.
        result_digest: The digest of the result, for `match = "exact"`.
    """

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    tool: str
    argument_names: list[str]
    arguments_digest: str
    hints: dict[str, bool]
    shape: ResultShape
    result_digest: str | None = None

    @property
    def key(self) -> SampleKey:
        return self.tool, self.arguments_digest

    def diff(self, new: LockedSample) -> list[Change]:
        """Return the changes from this record to `new`. The digests are compared if both records have one."""
        changes = diff_shapes(self.tool, self.shape, new.shape)
        if self.result_digest and new.result_digest and self.result_digest != new.result_digest:
            changes.append(make_change(self.tool, "output-value-changed", detail='differs, and has match = "exact"'))
        return changes


def match_samples(keys: Iterable[SampleKey], records: Iterable[LockedSample]) -> Iterator[LockedSample | None]:
    """For each of `keys`, yield the record with that key, or `None`. Duplicate keys are matched in order."""
    records_by_key = defaultdict[SampleKey, deque[LockedSample]](deque)
    for record in records:
        records_by_key[record.key].append(record)
    for key in keys:
        yield records_by_key[key].popleft() if records_by_key[key] else None


def merge_sample_changes(
    schema_changes: Sequence[Change],
    sample_changes: Sequence[Change],
    compared_tools: Collection[str],
    levels: LevelOverrides,
) -> list[Change]:
    """Return `schema_changes` followed by the `sample_changes` that do not duplicate one of them.

    If a tool has gained its first output schema, that change is downgraded to safe when the tool is in
    `compared_tools` and all of its `sample_changes` are safe. `levels` is applied to `sample_changes`.
    """
    unchanged_tools = set(compared_tools) - {change.tool for change in sample_changes if change.level != "safe"}
    changes = [
        replace(make_change(change.tool, "output-added"), message="The tool has its first output schema.")
        if change.rule == "output-schema-added" and change.tool in unchanged_tools
        else change
        for change in schema_changes
    ]
    reported = {(change.tool, change.rule, change.path, change.level) for change in changes}
    return changes + [
        change
        for change in apply_level_overrides(dict.fromkeys(sample_changes), levels)
        if (change.tool, change.rule, change.path, change.level) not in reported
    ]
