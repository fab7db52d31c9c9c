"""The chart: rendered, installed, and its pod run as a process."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

import yaml

from mcm.kube.api import Resource
from mcm.kube.resources import SECRETS
from mcm.operator.controllers import CONTROLLERS
from mcm.testing.binaries import find_program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "mcm"
GARDENER_VALUES = CHART / "examples" / "gardener-control-plane.yaml"
TARGET_RBAC = CHART / "examples" / "target-rbac.yaml"
EVERYTHING = {"controllers": list(CONTROLLERS)}
MONITORED = {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")}
PODS = Resource("", "v1", "pods", "Pod")
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")


def call(program, *arguments, input="", check=True):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
    command = [str(find_program(program)), *map(str, arguments)]
    result = subprocess.run(command, input=input, env=clean, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 or not check, result.stderr + result.stdout
    return result


def template(values, *arguments, name="mcm", namespace="home", check=True):
    arguments = ("template", name, CHART, f"--namespace={namespace}", "--kube-version=1.34.0", *arguments)
    return call("helm", *arguments, "--values=-", input=json.dumps(values), check=check)


def render(values=None, *arguments, hooks=False, **names):
    arguments += () if hooks else ("--no-hooks",)
    return list(filter(None, yaml.safe_load_all(template(values or {}, *arguments, **names).stdout)))


def only(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def container(objects):
    (found,) = only(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    return found


def alerts(objects):
    groups = only(objects, "PrometheusRule")["spec"]["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def dashboard(objects):
    found = [each for each in objects if each["metadata"]["name"].endswith("-dashboard")]
    (text,) = only(found, "ConfigMap")["data"].values()
    return json.loads(text)


def panel_queries(objects):
    return [target["expr"] for panel in dashboard(objects)["panels"] for target in panel["targets"]]


def selectors(query):
    """Each metric that a query names, with its label matchers."""
    for name, matchers in re.findall(r"\b(mcm_\w+)\{(.*?)\}", query):
        yield name, re.findall(r'(\w+)(=~|!=|=)"(.*?)"', matchers)


def token_of(plane, namespace, account):
    tokens = Resource("", "v1", f"serviceaccounts/{account}/token", "TokenRequest")
    request = {"apiVersion": "authentication.k8s.io/v1", "spec": {}}
    return plane.client.create(tokens, request, namespace)["status"]["token"]


class Release:
    """No kubelet runs, so `start` stands in for one."""

    def __init__(self, plane, folder, namespace, name):
        self._plane, self._folder = plane, folder / f"{namespace}-{name}"
        self.namespace, self.name = namespace, name

    def _helm(self, verb, *arguments, **options):
        where = (f"--kubeconfig={self._plane.kubeconfig}", f"--namespace={self.namespace}")
        return call("helm", verb, self.name, *where, *arguments, **options)

    def install(self, values, *arguments):
        self._helm("install", CHART, *arguments, "--values=-", input=json.dumps(values))

    def upgrade(self, values):
        self._helm("upgrade", CHART, "--reuse-values", "--values=-", input=json.dumps(values))

    def uninstall(self):
        self._helm("uninstall", "--ignore-not-found")

    def pod(self):
        return self._plane.client.get(DEPLOYMENTS, dict, self.name, self.namespace)["spec"]["template"]

    def start(self, start_mcm, env):
        """Has the pod admitted, then runs its arguments with its ServiceAccount's token and its Secrets."""
        pod = self.pod()
        pod["metadata"]["generateName"] = "mcm-"
        spec = self._plane.client.create(PODS, pod, self.namespace)["spec"]
        (main,) = spec["containers"]
        self._folder.mkdir(exist_ok=True)
        own = self._folder / "kubeconfig"
        token = token_of(self._plane, self.namespace, spec["serviceAccountName"])
        own.write_text(self._plane.kubeconfig_text(token, self.namespace))

        command, *arguments = (each.replace("=inClusterConfig", f"={own}") for each in main["args"])
        assert command == "run"
        volumes = {each["name"]: each for each in spec["volumes"]}
        for mount in main["volumeMounts"]:
            path, place = mount["mountPath"], self._folder / mount["name"]
            sources = volumes[mount["name"]].get("projected", {}).get("sources", ())
            for source in sources:
                self._project(source["secret"], path, place)
            if sources:
                arguments = [each.replace(f"={path}/", f"={place}/") for each in arguments]
        env = env | {each["name"]: each["value"] for each in main.get("env", ())} | {"KUBECONFIG": str(own)}
        return start_mcm(*arguments, "--address=127.0.0.1", "--port=0", env=env)

    def _project(self, source, path, place):
        place.mkdir(exist_ok=True)
        data = self._plane.client.get(SECRETS, dict, source["name"], self.namespace)["data"]
        for item in source["items"]:
            text = base64.b64decode(data[item["key"]]).decode()
            (place / item["path"]).write_text(text.replace(path, str(place)))
