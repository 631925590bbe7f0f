"""Turns a preset and a user's settings into a new run's config, for the commands, playground and API."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from engine.config import Config
from engine.config.files import find_preset, read_values
from engine.config.root import merged, require_used, validated
from engine.errors import UserError, is_machine_fault
from engine.runs.folder import RunFolder
from engine.user_code.consent import trust_if_named

Values = Mapping[str, Any]  # settings by dotted key


def requested_config(preset: str | Config, values: Values, variants: Sequence[Values] = ({},)) -> Config:
    """Apply the user's values to a built-in preset, a TOML file, or a config that is already loaded."""
    return requested_configs([preset], values, variants)[0]


def requested_configs(
    presets: Sequence[str | Config], values: Values, variants: Sequence[Values] = ({},)
) -> list[Config]:
    """Apply the same values to each preset, and trust any model file that the values name.

    A value is refused if it would affect none of the runs. For a sweep, `variants` has each run's own values.
    """
    configs = [_with_values(preset, values) for preset in presets]
    for key in values:
        if all(key in variant for variant in variants):
            raise UserError(f"--set {key} would have no effect: every variant has its own value for it.")
    planned = []
    for config in configs:
        for variant in variants:
            with suppress(UserError):  # A sweep reports an invalid variant in that variant's row.
                planned.append(config.with_values(variant) if variant else config)
    require_used(values, planned or configs)
    require_used(dict.fromkeys(variants[0]), planned or configs)
    for config in configs:
        trust_if_named(values, config.model)
    return configs


def _with_values(preset: str | Config, values: Values) -> Config:
    if isinstance(preset, Config):
        return preset.with_values(values)
    return validated(merged(merged({}, read_values(find_preset(preset))), values))


@contextmanager
def discarded_on_failure(new_run: RunFolder, failure: type[BaseException] = BaseException) -> Iterator[None]:
    """Remove a run that was just created, if the block that starts it fails.

    The run is kept if the block saved its first checkpoint. It is also kept after a fault of the machine,
    such as a full disk, so that it can be resumed.
    """
    is_a_fork = new_run.has_begun()  # A fork, which is a copy of another run, starts with a checkpoint.
    try:
        yield
    except failure as error:
        if not is_machine_fault(error) and (is_a_fork or not new_run.has_begun()):
            new_run.discard()
        raise
