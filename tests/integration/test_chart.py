"""What the chart renders, and that its copies of the code's facts are true."""

import re
from importlib.metadata import requires

import pytest
import typer
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from typer.main import get_command

from mcm import __version__
from mcm.api.crds import crd_texts
from mcm.cli.subcommands.run import run
from mcm.immutable import digest
from mcm.operator.controllers import CONTROLLERS
from tests.integration.chart import (
    ALL,
    CHART,
    EVERYTHING,
    GARDENER_VALUES,
    MONITORED,
    ROOT,
    TARGET_RBAC,
    alerts,
    call,
    container,
    dashboard,
    granting,
    grants,
    only,
    render,
    template,
)


def test_the_chart_lints_and_is_of_this_version():
    call("helm", "lint", "--strict", "--kube-version=1.34.0", CHART, f"--values={GARDENER_VALUES}")
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (__version__, __version__)


def test_the_charts_crd_is_the_commands():
    copy = CHART / "crds" / "orphanvms.yaml"
    assert copy.read_text() == crd_texts()["orphanvms"], f"run: mcm crds orphanvms > {copy}"


def test_the_images_pins_satisfy_the_packages_requirements():
    lines = (ROOT / "requirements-image.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    extras = (ROOT / "Dockerfile").read_text().partition("ARG EXTRAS=")[2].split()[0].split(",")
    needed = [
        each
        for each in map(Requirement, requires("mcm-safety"))
        if not each.marker or any(each.marker.evaluate({"extra": name}) for name in extras)
    ]
    assert {"kubernetes", "boto3", "openstacksdk"} <= {each.name for each in needed}
    assert [
        each for each in needed if pins.get(canonicalize_name(each.name), "0") not in each.specifier
    ] == []


def test_the_allowed_identity_endpoints_reach_the_driver():
    urls, other = ["https://one.example/v3", "https://two.example"], {"name": "TZ", "value": "UTC"}

    main = container(render({"openstack": {"authURLs": urls}, "extraEnv": [other]}))

    assert main["env"] == [other, {"name": "MCM_OPENSTACK_AUTH_URLS", "value": ",".join(urls)}]


def test_by_default_there_are_two_locked_down_replicas():
    objects = render()
    spec = only(objects, "Deployment")["spec"]
    pod, main = spec["template"]["spec"], container(objects)

    assert "--require-all-machines" in main["args"]
    assert "--require-all-machines=false" in container(render({"rbac": {"readAllMachines": False}}))["args"]
    assert spec["replicas"] == 2
    assert only(objects, "PodDisruptionBudget")["spec"]["selector"] == spec["selector"]
    assert pod["enableServiceLinks"] is False
    assert pod["terminationGracePeriodSeconds"] > 30
    assert main["securityContext"]["readOnlyRootFilesystem"] is True
    assert main["volumeMounts"] == [{"name": "tmp", "mountPath": "/tmp"}]
    assert f"USER {pod['securityContext']['runAsUser']}:" in (ROOT / "Dockerfile").read_text()
    assert main["image"] == f"mcm-safety:{__version__}"
    assert not {"ServiceMonitor", "PrometheusRule", "ConfigMap"} & {each["kind"] for each in objects}


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({}, []),
        ({"deletion": None, "quarantine": None}, []),
        ({"deletion": "auto"}, ["--deletion=auto"]),
        ({"gracePeriod": "1.5h", "quarantine": "1d"}, ["--orphan-grace-period=1.5h", "--quarantine=1d"]),
        ({"quarantine": "0s"}, ["--quarantine=0s"]),
    ],
)
def test_deletion_grace_and_quarantine_become_flags_only_if_they_are_set(values, flags):
    arguments = container(render(values))["args"]
    assert [each for each in arguments if re.match("--(deletion|orphan-grace|quarantine)", each)] == flags


def test_the_chart_knows_each_flag_of_the_command():
    app = typer.Typer(add_completion=False)
    app.command()(run)
    flags = {flag for each in get_command(app).params for flag in each.opts if flag.startswith("--")}
    decided = re.findall(r'(?m)^  "([a-z-]+)" "', (CHART / "templates" / "_checks.tpl").read_text())
    others = (CHART / "files" / "extra-args.txt").read_text().split()

    assert {*others, *(f"--{each}" for each in decided)} == flags


def test_each_alert_of_the_gardener_example_has_the_labels_that_gardener_routes_by():
    rules = alerts(render(EVERYTHING, f"--values={GARDENER_VALUES}")).values()

    assert {(each["labels"]["visibility"], each["labels"]["service"]) for each in rules} == {
        ("operator", "mcm-safety")
    }
    assert {each["labels"]["severity"] for each in rules} == {"info", "warning", "critical"}


def test_a_shoots_release_has_only_these_rights():
    assert grants(render({}, f"--values={GARDENER_VALUES}")) == {
        *granting("home", "machineclasses.machine.sapcloud.io", "list watch"),
        *granting("home", "machines.machine.sapcloud.io", "list watch"),
        *granting("home", "orphanvms.safety.mcm.internal", "list watch create patch delete"),
        *granting("home", "guardedclusters.safety.mcm.internal", "get list watch create delete"),
        *granting("home", "guardedclusters/status.safety.mcm.internal", "patch"),
        *granting(ALL, "machines.machine.sapcloud.io", "list watch"),
        *granting(ALL, "orphanvms.safety.mcm.internal", "list"),
        *granting(ALL, "orphanpolicies.safety.mcm.internal", "list watch"),
        *granting(ALL, "namespaces:home", "get list watch"),
        *granting(ALL, "clusters.extensions.gardener.cloud:home", "get"),
        *granting("home", "secrets", "get"),
        *granting("home", "events", "create"),
        *granting("home", "leases.coordination.k8s.io", "create"),
        *granting("home", "leases.coordination.k8s.io:mcm-safety", "get patch"),
    }


@pytest.mark.parametrize(
    ("controller", "grant"),
    [
        ("orphan-vms", ("home", "orphanvms.safety.mcm.internal", "create")),
        ("overshooting", ("home", "machinesets.machine.sapcloud.io", "list")),
        ("unmanaged-nodes", (ALL, "nodes", "patch")),
        ("node-readiness", (ALL, "nodereadinessrules.readiness.node.x-k8s.io", "list")),
        ("l4-health-checks", (ALL, "services", "list")),
    ],
)
def test_a_controllers_rights_come_only_with_it(controller, grant):
    twins = (
        {controller, "node-readiness"} if controller == "unmanaged-nodes" else {controller}
    )  # both patch Nodes
    others = [each for each in CONTROLLERS if each not in twins]
    assert grant in grants(render({"machineAPI": "gardener", "controllers": [controller]}))
    assert grant not in grants(render({"machineAPI": "gardener", "controllers": others}))


@pytest.mark.parametrize("wide", [False, True])
def test_a_dry_run_is_one_replica_that_can_only_read(wide):
    target = {"kubeconfig": "inClusterConfig"}
    objects = render(EVERYTHING | {"dryRun": True, "allNamespaces": wide, "target": target})

    assert {verb for _, _, verb in grants(objects)} == {"get", "list", "watch"}
    assert {verb for _, resource, verb in grants(objects) if resource == "secrets"} == {"get"}
    assert not any("leases" in resource for _, resource, _ in grants(objects))
    assert only(objects, "Deployment")["spec"]["replicas"] == 1
    assert "PodDisruptionBudget" not in {each["kind"] for each in objects}


def test_a_fleets_release_may_not_change_this_clusters_nodes_or_other_namespaces_leases():
    granted = grants(render(EVERYTHING | {"allNamespaces": True, "target": {"kubeconfigSecret": "target"}}))

    assert (ALL, "orphanvms.safety.mcm.internal", "create") in granted
    assert not {"nodes", "services"} & {resource for _, resource, _ in granted}
    assert {verb for place, resource, verb in granted if "leases" in resource and place != "home"} == {"get"}


def test_the_example_for_a_target_has_what_the_chart_grants_in_its_own_cluster():
    values = EVERYTHING | {"machineAPI": "gardener", "rbac": {"readAllMachines": False}}
    own = {each for each in grants(render(values)) if each[0] == ALL}
    # Policies and the labels that they select by are in the control cluster.
    own -= granting(ALL, "orphanpolicies.safety.mcm.internal", "list watch")
    own -= granting(ALL, "namespaces:home", "get list watch")
    assert grants(yaml.safe_load_all(TARGET_RBAC.read_text())) == own


def test_releases_of_one_name_in_two_namespaces_share_no_object():
    def names(namespace):
        values = EVERYTHING | {"rbac": {"credentialNamespaces": ["capa-system", "default", "b"]}}
        objects = render(values, namespace=namespace)
        found = [(each["kind"], *map(each["metadata"].get, ("namespace", "name"))) for each in objects]
        assert len(set(found)) == len(found)
        return set(found)

    assert names("default") & names("b") == set()


def test_the_lease_is_the_one_that_the_command_would_take():
    selector = "shard in (a, b),!example.com/off"
    arguments = container(render({"clusterSelector": f" {selector} "}))["args"]
    assert f"--leader-elect-resource-name=mcm-safety-{digest(selector)[:8]}" in arguments


def test_workload_identity_reaches_the_account_and_the_pod():
    annotations = {"azure.workload.identity/client-id": "id"}
    objects = render(
        {
            "ambientCredentials": True,
            "serviceAccount": {"annotations": annotations},
            "podLabels": {"azure.workload.identity/use": "true", "app.kubernetes.io/name": "other"},
        }
    )
    spec = only(objects, "Deployment")["spec"]
    labels = spec["template"]["metadata"]["labels"]

    assert only(objects, "ServiceAccount")["metadata"]["annotations"] == annotations
    assert "--ambient-credentials" in container(objects)["args"]
    assert labels["azure.workload.identity/use"] == "true"
    assert spec["selector"]["matchLabels"].items() <= labels.items()


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"deletion": "always"}, "deletion"),
        ({"gracePeriod": "soon"}, "gracePeriod"),
        ({"gracePeriod": "1h", "extraArgs": ["--orphan-grace-period=0s"]}, "set only gracePeriod"),
        ({"extraArgs": ["--orphan-grace-peroid=1h"]}, "has no flag --orphan-grace-peroid"),
        ({"monitoring": {"alerts": {"alertLabels": {"my-team": "a"}}}}, "my-team"),
        ({"quarantine": "a day"}, "quarantine"),
        ({"vmLocks": "some"}, "vmLocks"),
        ({"fullnameOverride": "Not_A_Name"}, "fullnameOverride"),
        ({"rbac": {"approvers": [{"name": "ops"}]}}, "kind"),
        ({"controllers": ["vm-locks"], "machineAPI": "cluster-api"}, "vm-locks serves only Gardener"),
        ({"extraArgs": ["--quarantine=1h"]}, "the chart decides --quarantine; set quarantine"),
        ({"dryrun": True}, "dryrun"),
        ({"dryRun": "false"}, "dryRun"),
        ({"controllers": []}, "controllers"),
        ({"controllers": ["orphans"]}, "controllers"),
        ({"target": {"kubeconfig": "none", "kubeconfigSecret": "a"}}, "both set; keep one"),
        ({"target": {"kubeconfigSecret": "a"}, "machineAPI": "cluster-api"}, "its own kubeconfig Secret"),
        ({"controllers": ["overshooting"], "machineAPI": "cluster-api"}, "serves only Gardener"),
        ({"controllers": ["unmanaged-nodes"], "allNamespaces": True}, "needs a target cluster"),
        ({"controllers": ["node-readiness"], "target": {"kubeconfig": "none"}}, "needs a target cluster"),
        ({"serviceAccount": {"create": False}}, "name the ServiceAccount"),
        ({"extraArgs": ["--deletion=auto"]}, "the chart decides --deletion; set deletion"),
        ({"extraArgs": ["--leader-elect=false"]}, "the chart decides --leader-elect"),
        ({"extraArgs": ["-A"]}, "extraArgs"),
        ({"extraEnv": [{"name": "MCM_DRY_RUN", "value": "1"}]}, "decides MCM_DRY_RUN; set dryRun"),
        ({"monitoring": {"alerts": {"enabled": True, "disabled": ["Mcm"]}}}, "there is no alert Mcm"),
    ],
)
def test_bad_values_are_refused_by_name(values, said):
    result = template(values, check=False)
    assert result.returncode != 0
    assert said in result.stderr


def test_the_runbook_has_a_section_for_each_alert_and_no_other():
    monitoring = {"alerts": {"enabled": True, "runbookURL": "https://example.com/runbook"}}
    rules = alerts(render(EVERYTHING | {"monitoring": monitoring}))
    sections = re.findall(r"^### (\w+)\n\n(\w+)", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE)

    assert {(name, severity.lower()) for name, severity in sections} == {
        (name, rule["labels"]["severity"]) for name, rule in rules.items()
    }
    assert rules["McmNoLeader"]["annotations"]["runbook_url"] == "https://example.com/runbook#mcmnoleader"


def test_each_section_of_the_runbook_has_commands_to_type():
    sections = (ROOT / "docs" / "runbook.md").read_text().split("\n### ")[1:]
    assert sections
    assert [each.split()[0] for each in sections if not re.search("```sh\n(mcm|kubectl) ", each)] == []


def test_alerts_and_panels_follow_the_controllers():
    monitoring = MONITORED | {"alerts": {"enabled": True, "disabled": ["McmNoClusters"]}}
    objects = render({"controllers": ["overshooting"], "monitoring": monitoring})
    titles = {panel["title"] for panel in dashboard(objects)["panels"]}

    assert {"McmNoLeader", "McmMachineSetFrozen"} <= alerts(objects).keys()
    assert not {"McmNoClusters", "McmBreakerTripped"} & alerts(objects).keys()
    assert "Frozen MachineSets" in titles
    assert "Kept VMs" not in titles


def test_the_cluster_label_is_renamed_everywhere_or_nowhere():
    objects = render(EVERYTHING | {"monitoring": MONITORED | {"clusterLabel": "mcm_cluster"}})
    (endpoint,) = only(objects, "ServiceMonitor")["spec"]["endpoints"]
    text = f"{alerts(objects)} {dashboard(objects)}"

    assert [each.get("targetLabel") for each in endpoint["metricRelabelings"]] == ["mcm_cluster", None]
    assert "$labels.mcm_cluster" in text
    assert re.findall(r"[({.]cluster\b|\bcluster[=!]|\$[A-Z]+", text) == []
