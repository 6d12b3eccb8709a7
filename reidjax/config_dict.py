"""Settings as an ml-collections `ConfigDict`, which users edit before anything runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from reidjax.errors import UserError
from reidjax.settings import Settings, converted, group_of, no_such_setting


class Config(ConfigDict):
    """A `ConfigDict` that knows which of its values the user has left alone.

    Values are checked when a run starts, so a list may replace a tuple, and a float an integer.
    """

    _kind: type[Settings]
    _origins: dict[str, str]
    """For each setting that nobody has assigned to, the named config that gave its value."""

    def __init__(self, *args: Any, **options: Any) -> None:
        vars(self).update(_kind=Settings, _origins={})
        super().__init__(*args, **options | {"type_safe": False, "sort_keys": False})

    def __setitem__(self, key: str, value: Any) -> None:
        if self.is_locked and key not in self:
            raise KeyError(no_such_setting(self._kind, key))
        super().__setitem__(key, value)
        self._origins.pop(key, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).update(_kind=state["_kind"], _origins=dict(state["_origins"]))


def whole(values: Mapping[str, Any] | ConfigDict, kind: type[Settings], origin: str | None = None) -> Config:
    """A locked config with every setting of `kind`. It shares its references with `values`.

    `origin` is the named config whose defaults these values are.
    """
    given = dict(values.items(preserve_field_references=True) if isinstance(values, ConfigDict) else values)
    config = Config()
    for name, field in kind.model_fields.items():
        if name not in given and field.is_required():
            continue
        value = given.pop(name, field.get_default(call_default_factory=True))
        if (group := group_of(field)) and isinstance(value, Mapping | ConfigDict | Settings):
            value = whole(dict(value) if isinstance(value, Settings) else value, group, origin)
        config[name] = value
    # What is left is no setting, and `build` says so.
    config.update(given)
    if origin:
        origins = dict.fromkeys(config, origin)
    else:
        origins = {name: "" for name in config if name not in values} | getattr(values, "_origins", {})
    vars(config).update(_kind=kind, _origins=origins)
    config.lock()
    return config


def override(config: Config, path: str, value: Any) -> None:
    """Sets `a.b`. Text is converted first, so that references compute with the setting's own type."""
    *groups, name = path.split(".")
    group = config
    for depth, each in enumerate(groups, 1):
        if each not in group:
            raise UserError(no_such_setting(config._kind, ".".join(groups[:depth])))
        if not isinstance(group := group[each], Config):
            raise UserError(f"There is no setting '{path}': '{each}' is not a group of settings.")
    if name not in group._kind.model_fields:
        raise UserError(no_such_setting(config._kind, path))
    if isinstance(value, str):
        value = converted(group._kind, name, None if value.lower() == "none" else value, path)
    with group.unlocked():
        group[name] = value


def origins(config: Config, prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Each setting's path, and the named config that gave its value. None means that the user did."""
    for name, value in config.items():
        if isinstance(value, Config):
            yield from origins(value, f"{prefix}{name}.")
        else:
            yield prefix + name, config._origins.get(name)
