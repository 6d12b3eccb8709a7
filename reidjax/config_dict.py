"""Settings as an ml-collections `ConfigDict`, which users edit before anything runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from reidjax.errors import UserError
from reidjax.settings import Settings, build, converted, group_of, no_such_setting

FIELD = ""
"""The origin of a value that is its field's own default."""


class Config(ConfigDict):
    """A `ConfigDict` that knows which of its values the user has left alone.

    Values are checked when a run starts, so a list may replace a tuple, and a float an integer.
    """

    _kind: type[Settings]
    _origins: dict[str, str]
    """For each setting that nobody has assigned to, the named config that gave its value, or `FIELD`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.__dict__.update(_kind=Settings, _origins={})
        super().__init__(*args, **options | {"type_safe": False, "sort_keys": False})

    def __setitem__(self, key: str, value: Any) -> None:
        if self.is_locked and key not in self:
            raise KeyError(no_such_setting(self._kind, key))
        super().__setitem__(key, value)
        self._origins.pop(key, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.update(_kind=state["_kind"], _origins=dict(state["_origins"]))


def whole(
    values: Mapping[str, Any] | ConfigDict,
    kind: type[Settings],
    origin: str | None = None,
    defaults: Settings | None = None,
) -> Config:
    """A locked config with every setting of `kind`. It shares its references with `values`.

    `origin` is the named config whose values these are. `defaults` replace those of the fields.
    """
    given, config = _stated(values), Config()
    sources = dict.fromkeys(given, origin) if origin else dict(getattr(values, "_origins", {}))
    for name, field in kind.model_fields.items():
        default = getattr(defaults, name) if defaults else field.get_default(call_default_factory=True)
        group, value = group_of(field), given.get(name, {})
        if group and isinstance(value, Mapping | ConfigDict):
            config[name] = whole(value, group, origin, default if isinstance(default, group) else None)
        elif name in given:
            config[name] = value
        elif defaults or not field.is_required():
            config[name], sources[name] = default, FIELD
    # What is left is no setting, and `build` says so.
    config.update({name: value for name, value in given.items() if name not in config})
    config.__dict__.update(_kind=kind, _origins=sources)
    config.lock()
    return config


def _stated(values: Mapping[str, Any] | ConfigDict) -> dict[str, Any]:
    """Without the fields' own defaults, which another method may not have, or may have otherwise."""
    if not isinstance(values, ConfigDict):
        return dict(values)
    return {
        name: value
        for name, value in values.items(preserve_field_references=True)
        if (
            _stated(value)
            if isinstance(value, Config)
            else getattr(values, "_origins", {}).get(name) != FIELD
        )
    }


def override(config: Config, path: str, value: Any) -> None:
    """Sets `a.b`. Text is converted first, so that references compute with the setting's own type."""
    *groups, name = path.split(".")
    group = config
    for depth, each in enumerate(groups, 1):
        if each not in group:
            raise UserError(no_such_setting(config._kind, ".".join(groups[:depth])))
        if isinstance(part := group[each], Settings) and depth == len(groups):
            # A user's backbone or loss is an object with settings of its own.
            group[each] = build(type(part), dict(part) | {name: value})
            return
        if not isinstance(group := part, Config):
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
