"""Changing the policy of a running Envoy, through discovery from a file."""

from abc import ABC, abstractmethod
from pathlib import Path

from harness.config import NODE, TYPE, Config, http_filters, publish, weirgate_filter
from harness.gate import Gate


def _filtering(config: Config) -> Config:
    """The listener that has the filter: behind the front hop, if there is one."""
    listeners: list[Config] = config["static_resources"]["listeners"]
    return next(it for it in listeners if ".Wasm" in str(http_filters(it)))


class Discovery(ABC):
    """Start a gate with `edit=discovery.install`, then call `update`."""

    _stats: str
    _resource: Config
    _plugin: Config

    def __init__(self, folder: Path) -> None:
        self._file = folder / "discovery.yaml"

    def install(self, config: Config) -> None:
        self._plugin = weirgate_filter(_filtering(config))["typed_config"]["config"]
        config.setdefault("node", NODE)
        source = {"path_config_source": {"path": str(self._file)}}
        self._resource = self._extract(config, source)
        publish(self._file, [self._resource])

    def use_module(self, module: Path) -> None:
        """From the next update on."""
        self._plugin["vm_config"]["code"] = {"local": {"filename": str(module)}}

    def update(self, gate: Gate, configuration: Config) -> bool:
        """Returns whether Envoy accepted the new policy."""
        self._plugin["configuration"] = configuration
        return gate.offer(self._file, [self._resource], self._stats)

    @abstractmethod
    def _extract(self, config: Config, source: Config) -> Config:
        """Replaces a part of `config` by a reference to `source`, and returns that part."""


class Ecds(Discovery):
    _stats = r"extension_config_discovery\..*"

    def _extract(self, config: Config, source: Config) -> Config:
        entry = weirgate_filter(_filtering(config))
        wasm = entry.pop("typed_config")
        entry["config_discovery"] = {"config_source": source, "type_urls": [wasm["@type"]]}
        kind = TYPE + "envoy.config.core.v3.TypedExtensionConfig"
        return {"@type": kind, "name": entry["name"], "typed_config": wasm}


class Lds(Discovery):
    _stats = r"listener_manager\.lds"

    def _extract(self, config: Config, source: Config) -> Config:
        config["dynamic_resources"] = {"lds_config": source}
        front = config["static_resources"]["listeners"].pop(0)
        return {"@type": TYPE + "envoy.config.listener.v3.Listener", **front}
