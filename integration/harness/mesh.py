"""What Envoy would be given once the pieces are in place.

Istio's and Envoy Gateway's translators do not run here. These models of them follow their source,
keep the defaults that matter, and refuse any patch that they do not know.
"""

import json
import re
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, ClassVar

import yaml

from harness.config import TYPE, Config, prepare_for_tests, publish
from harness.programs import MODULE, WEIRGATE

HOST = "gateway.test"
OTHER_HOST = "shop.test"
IMAGE = "registry.test/weirgate:1"
# The mesh's own cluster, which leads to the provider `spare`.
SERVICE = "outbound|80||shop/default"

_MANAGER = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"
_INTERNAL = "envoy.extensions.bootstrap.internal_listener.v3.InternalListener"
_RETRIES = {"retry_on": "5xx", "num_retries": 2}


def _address(port: int) -> Config:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def pieces(policy: Config, folder: Path, flags: list[str]) -> list[Config]:
    file = folder / "pieces-policy.yaml"
    file.write_text(json.dumps(policy))
    command = [str(WEIRGATE), "envoy", str(file), *flags]
    rendered = subprocess.run(command, check=False, capture_output=True, text=True)
    assert rendered.returncode == 0, rendered.stderr
    return list(yaml.safe_load_all(rendered.stdout))


class Mesh(ABC):
    """Call `add` for each policy, then start a new process with `install` and `env`."""

    flags: ClassVar[list[str]]

    def __init__(self, folder: Path, service_port: int, secrets: dict[str, str]) -> None:
        self.env: dict[str, str] = {}
        self._folder, self._secrets = folder, secrets
        route = {"match": {"prefix": "/"}, "route": {"cluster": SERVICE, "retry_policy": _RETRIES}}
        self.hosts: list[Config] = [{"name": "shop", "domains": [OTHER_HOST], "routes": [route]}]
        router = {"@type": TYPE + "envoy.extensions.filters.http.router.v3.Router"}
        # The tightest of the meshes' defaults, and timeouts that any test would meet.
        self.manager: Config = {
            "@type": TYPE + _MANAGER,
            "stat_prefix": "mesh",
            "use_remote_address": True,
            "stream_idle_timeout": "1s",
            "http2_protocol_options": {"initial_stream_window_size": 65536},
            "http_filters": [{"name": "envoy.filters.http.router", "typed_config": router}],
            "route_config": {"virtual_hosts": self.hosts},
        }
        listener = {
            "name": "mesh",
            "address": _address(0),
            "per_connection_buffer_limit_bytes": 32768,
            "filter_chains": [{"filters": [{"name": "http", "typed_config": self.manager}]}],
        }
        endpoints = [{"lb_endpoints": [{"endpoint": {"address": _address(service_port)}}]}]
        assignment = {"cluster_name": SERVICE, "endpoints": endpoints}
        self.listeners: list[Config] = [listener]
        self.clusters: list[Config] = [{"name": SERVICE, "load_assignment": assignment}]
        self.config: Config = {
            "node": {"id": "mesh", "cluster": "mesh"},
            "admin": {"address": _address(0)},
            "static_resources": {"listeners": self.listeners, "clusters": self.clusters},
        }

    def add(self, policy: Config, host: str = HOST) -> None:
        self._apply(pieces(policy, self._folder, [*self.flags, "--host", host]))

    def install(self, config: Config) -> None:
        config.clear()
        config |= json.loads(json.dumps(self.config))
        prepare_for_tests(config)

    @abstractmethod
    def _apply(self, documents: list[Config]) -> None: ...

    def _set_variables(self, variables: list[Config]) -> None:
        for variable in variables:
            self.env[variable["name"]] = self._secrets[variable["valueFrom"]["secretKeyRef"]["key"]]


class Listener(Mesh):
    flags: ClassVar = ["--for", "listener", "--module", str(MODULE)]

    def _apply(self, documents: list[Config]) -> None:
        (parts,) = documents
        self.env = self._secrets
        self.manager["http_filters"][-1:-1] = parts.pop("http_filters", [])
        self.manager.setdefault("access_log", []).extend(parts.pop("access_log", []))
        for place in [self.manager, self.listeners[0]]:
            place |= {key: parts.pop(key) for key in place.keys() & parts.keys()}
        self.hosts += parts.pop("virtual_hosts")
        self.listeners += parts.pop("listeners", [])
        self.clusters += parts.pop("clusters")
        self.config |= parts


class Istio(Mesh):
    flags: ClassVar = ["--for", "istio", "--gateway", "edge", "--listener", "80", "--image", IMAGE]
    # As in `istio-ingressgateway`, by the port in the pod.
    GATEWAY_PORTS: ClassVar = {8080: [80], 8443: [443]}

    def update(self, policy: Config) -> None:
        """Applies new manifests that differ only in the policy."""
        envoy_filter, _ = pieces(policy, self._folder, [*self.flags, "--host", HOST])
        patches = envoy_filter["spec"]["configPatches"]
        (extension,) = (patch for patch in patches if patch["applyTo"] == "EXTENSION_CONFIG")
        self._serve(extension["patch"]["value"])

    def _apply(self, documents: list[Config]) -> None:
        envoy_filter, pod_settings = documents
        labels = envoy_filter["spec"]["workloadSelector"]["labels"]
        assert labels == {"gateway.networking.k8s.io/gateway-name": "edge"}
        lists = {"VIRTUAL_HOST": self.hosts, "LISTENER": self.listeners, "CLUSTER": self.clusters}
        for patch in envoy_filter["spec"]["configPatches"]:
            assert patch["patch"]["operation"] == "ADD"
            if patch["applyTo"] == "EXTENSION_CONFIG":
                self._serve(patch["patch"]["value"])
                continue
            match = dict(patch["match"])
            port = match.pop("routeConfiguration", {}).get("portNumber")
            assert match == {"context": "GATEWAY"}
            assert (port is None) == (patch["applyTo"] != "VIRTUAL_HOST")
            # The routes of the pod's port 8080 are matched by the Gateway's ports that lead there.
            if port in (None, *self.GATEWAY_PORTS[8080]):
                lists[patch["applyTo"]].append(patch["patch"]["value"])

        # A file stands in for istiod's stream.
        gate = next(it for it in reversed(self.listeners) if it["name"].endswith("-gate"))
        manager = gate["filter_chains"][0]["filters"][0]["typed_config"]
        discovery = manager["http_filters"][0]["config_discovery"]
        assert discovery["config_source"] == {"ads": {}}
        discovery["config_source"] = {
            "path_config_source": {"path": str(self._folder / "ads.yaml")}
        }

        pod = yaml.safe_load(pod_settings["data"]["deployment"])["spec"]["template"]
        for container in pod.get("spec", {}).get("containers", []):
            assert container["name"] == "istio-proxy"
            self._set_variables(container.get("env", []))
        tags = pod["metadata"]["annotations"]["sidecar.istio.io/extraStatTags"].split(",")
        kept = ["cluster_manager", "listener_manager", "server", "wasm"]
        self.config["stats_config"] = {
            "use_all_default_tags": False,
            "stats_tags": [{"tag_name": tag, "regex": rf"({tag}=\.=(.*?);\.;)"} for tag in tags],
            "stats_matcher": {"inclusion_list": {"patterns": [{"prefix": it} for it in kept]}},
        }
        internal = {"@type": TYPE + _INTERNAL, "buffer_size_kb": 64}
        self.config["bootstrap_extensions"] = [{"name": "internal", "typed_config": internal}]

    def _serve(self, extension: Config) -> None:
        """As the agent does, once it has pulled the image."""
        vm = extension["typed_config"]["config"]["vm_config"]
        assert vm["code"]["remote"]["http_uri"]["uri"] == f"oci://{IMAGE}"
        vm["code"] = {"local": {"filename": str(MODULE)}}
        resource = {"@type": TYPE + "envoy.config.core.v3.TypedExtensionConfig"} | extension
        publish(self._folder / "ads.yaml", [resource])


class EnvoyGateway(Mesh):
    flags: ClassVar = [
        *["--for", "envoy-gateway", "--gateway", "edge", "--namespace", "ai"],
        *["--listener", "http", "--image", IMAGE],
    ]

    parent: ClassVar[Config] = {"name": "edge", "sectionName": "http"}
    route_configuration = "ai/edge/http"
    host_prefix = "ai/edge/http/"

    def update(self, policy: Config) -> None:
        """Applies new manifests that differ only in the policy."""
        documents = pieces(policy, self._folder, [*self.flags, "--host", HOST])
        self._mount({document["kind"]: document for document in documents})

    def _apply(self, documents: list[Config]) -> None:
        kinds = {document["kind"]: document for document in documents}
        self._add_route(kinds["HTTPRoute"])
        self._mount(kinds)
        for patch in self._in_pod(kinds["EnvoyPatchPolicy"]["spec"]["jsonPatches"]):
            self._patch(patch["type"].rpartition(".")[2], patch["name"], patch["operation"])
        proxy = kinds["EnvoyProxy"]["spec"]
        assert proxy["bootstrap"]["type"] == "Merge"
        self.config |= yaml.safe_load(proxy["bootstrap"]["value"])
        container = proxy["provider"]["kubernetes"]["envoyDeployment"]["container"]
        self._set_variables(container.get("env", []))

    def _add_route(self, route: Config) -> None:
        """With the retries and the timeout of a BackendTrafficPolicy on the whole Gateway."""
        assert route["spec"]["parentRefs"] == [self.parent]
        (host,) = route["spec"]["hostnames"]
        rule = "httproute/{namespace}/{name}/rule/0".format(**route["metadata"])
        entry = {
            "name": f"{rule}/match/0/{host.replace('.', '_')}",
            "match": {"prefix": "/"},
            "route": {"cluster": rule, "retry_policy": _RETRIES, "timeout": "1s"},
        }
        name = self.host_prefix + host.replace(".", "_")
        self.hosts.append({"name": name, "domains": [host], "routes": [entry]})

    def _patch(self, kind: str, name: str, operation: Config) -> None:
        assert operation["op"] == "add"
        if kind != "RouteConfiguration":
            assert (operation["path"], operation["value"]["name"]) == ("", name)
            {"Listener": self.listeners, "Cluster": self.clusters}[kind].append(operation["value"])
            return
        assert name == self.route_configuration
        query = re.fullmatch(r"\.\.(\w+)\[\?\(@\.name =~ '([^']*)'\)\]", operation["jsonPath"])
        assert query
        routes = [route for host in self.hosts for route in host["routes"]]
        items = {"virtual_hosts": self.hosts, "routes": routes}[query[1]]
        (target,) = (item for item in items if re.search(query[2], item.get("name", "")))
        *parents, key = operation["path"].split("/")[1:]
        for parent in parents:
            target = target[parent]
        target[key] = operation["value"]

    def _in_pod(self, value: Any) -> Any:
        """Moves the pod's /etc into the test's folder."""
        return yaml.safe_load(json.dumps(value).replace("/etc/weir", f"{self._folder}/etc/weir"))

    def _mount(self, kinds: dict[str, Config]) -> None:
        deployment = kinds["EnvoyProxy"]["spec"]["provider"]["kubernetes"]["envoyDeployment"]
        volumes = {volume["name"]: volume for volume in deployment["pod"]["volumes"]}
        for mount in self._in_pod(deployment["container"]["volumeMounts"]):
            volume = volumes[mount["name"]]
            if "image" in volume:
                assert volume["image"]["reference"] == IMAGE
                files = {"plugin.wasm": MODULE.read_bytes()}
            else:
                assert volume["configMap"]["name"] == kinds["ConfigMap"]["metadata"]["name"]
                data = self._in_pod(kinds["ConfigMap"]["data"])
                files = {name: text.encode() for name, text in data.items()}
            write_as_kubelet(Path(mount["mountPath"]), files)


class EnvoyGatewayV2(EnvoyGateway):
    """With the runtime flag XDSNameSchemeV2."""

    flags: ClassVar = ["80" if flag == "http" else flag for flag in EnvoyGateway.flags]
    parent: ClassVar = {"name": "edge", "port": 80}
    route_configuration = "http-80"
    host_prefix = ""


def write_as_kubelet(folder: Path, files: dict[str, bytes]) -> None:
    """Each file is a link through `..data`, itself a link, which is swapped."""
    folder.mkdir(parents=True, exist_ok=True)
    version = Path(mkdtemp(prefix="..", dir=folder))
    for name, contents in files.items():
        (version / name).write_bytes(contents)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")
