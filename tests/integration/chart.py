"""The chart: rendered, installed, and its pod run as a process."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from mcm.kube.api import Named, Resource
from mcm.operator.controllers import CONTROLLERS
from mcm.testing.binaries import find_program
from tests.integration.process import run_mcm
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "mcm"
GARDENER_VALUES = CHART / "examples" / "gardener-control-plane.yaml"
TARGET_RBAC = CHART / "examples" / "target-rbac.yaml"
EVERYTHING = {"controllers": list(CONTROLLERS)}
MONITORED = {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")}
ALL = "(all namespaces)"
PODS = Resource("", "v1", "pods", "Pod")
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
JOBS = Resource("batch", "v1", "jobs", "Job", status_subresource=True)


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


def grants(objects, holder=""):
    """Each (namespace, resource, verb) of the controller's roles, or of the viewer's, approver's or unlock's.

    A resource has its group, and its names if it is limited to them.
    """
    return {
        (role["metadata"].get("namespace", ALL), f"{resource}.{group}".rstrip(".") + names, verb)
        for role in objects
        if role["kind"] in ("Role", "ClusterRole")
        if "".join(re.findall(":(viewer|approver|unlock)$", role["metadata"]["name"])) == holder
        for rule in role["rules"]
        for names in ["".join(f":{name}" for name in rule.get("resourceNames", ()))]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def granting(namespace, resource, verbs):
    return {(namespace, resource, verb) for verb in verbs.split()}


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


def names(plane, resource, namespace=""):
    return {each.metadata.name for each in plane.client.list(resource, Named, namespace).items}


def assert_stops_and_was_never_refused(mcm):
    assert mcm.stop() == 0
    assert [line for line in mcm.output.splitlines() if "access is denied" in line] == []


class Release:
    """A Helm release, which a `with` block uninstalls. No kubelet runs, so `start` stands in for one."""

    def __init__(self, plane, folder, namespace, name="mcm"):
        self._plane, self._folder = plane, folder / f"{namespace}-{name}"
        self.namespace, self.name = namespace, name

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.uninstall("--no-hooks")

    def helm(self, verb, *arguments, **options):
        where = (f"--kubeconfig={self._plane.kubeconfig}", f"--namespace={self.namespace}")
        return call("helm", verb, self.name, *where, *arguments, **options)

    def install(self, values, *arguments):
        return self.helm("install", CHART, *arguments, "--values=-", input=json.dumps(values))

    def upgrade(self, values, **options):
        return self.helm(
            "upgrade", CHART, "--reuse-values", "--values=-", input=json.dumps(values), **options
        )

    def uninstall(self, *arguments):
        return self.helm("uninstall", "--ignore-not-found", *arguments)

    def hooks(self):
        where = (f"--kubeconfig={self._plane.kubeconfig}", f"--namespace={self.namespace}")
        return call("helm", "get", "hooks", self.name, *where).stdout

    def deployment(self):
        return self._plane.client.get(DEPLOYMENTS, dict, self.name, self.namespace)

    def pod(self):
        return self.deployment()["spec"]["template"]

    def start(self, start_mcm, env):
        (command, *arguments), env = self._admit(self.pod(), env)
        assert command == "run"
        return start_mcm(*arguments, "--address=127.0.0.1", "--port=0", env=env)

    def with_job(self, helm, env):
        """Calls `helm`, and runs the Job that it waits for. Returns the results of both."""
        client, earlier = self._plane.client, [each["metadata"]["uid"] for each in self.jobs()]
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(helm)

            def new_jobs():
                assert not waiting.done(), waiting.result()
                return [each for each in self.jobs() if each["metadata"]["uid"] not in earlier]

            (job,) = eventually(new_jobs, "a Job")
            arguments, env = self._admit(job["spec"]["template"], env)
            result = run_mcm(*arguments, env=env)
            now, failed = job["metadata"]["creationTimestamp"], result.returncode
            ends = ("FailureTarget", "Failed") if failed else ("SuccessCriteriaMet", "Complete")
            status = {"startTime": now, "conditions": [{"type": each, "status": "True"} for each in ends]}
            status |= {"failed": 1} if failed else {"succeeded": 1, "completionTime": now}
            client.patch(JOBS, job["metadata"]["name"], {"status": status}, self.namespace, status=True)
            return waiting.result(), result

    def jobs(self):
        return self._plane.client.list(JOBS, dict, self.namespace).items

    def kubeconfig_of(self, account):
        self._folder.mkdir(exist_ok=True)
        token = token_of(self._plane, self.namespace, account)
        path = self._folder / f"kubeconfig-{len(list(self._folder.iterdir()))}"
        path.write_text(self._plane.kubeconfig_text(token, self.namespace))
        return path

    def _admit(self, pod, env):
        """Creates a pod. Returns its arguments and environment, with its account's token."""
        pod["metadata"]["generateName"] = "mcm-"
        spec = self._plane.client.create(PODS, pod, self.namespace)["spec"]
        (main,) = spec["containers"]
        own = self.kubeconfig_of(spec["serviceAccountName"])
        arguments = [each.replace("=inClusterConfig", f"={own}") for each in main["args"]]
        given = {each["name"]: each["value"] for each in main.get("env", ())}
        return arguments, env | given | {"KUBECONFIG": str(own)}
