import pytest

from mcm.driver import ConfigurationError, PermissionDeniedError, Protection, RefusedError
from tests.support.clouds.ec2 import EC2, cluster_api_tags
from tests.support.clouds.ec2_drivers import FakeReferences, cluster_api_driver, names

PREFIX = "sigs.k8s.io/cluster-api-provider-aws/"
CONTROLLER, STATIC, ROLE = (f"AWSCluster{kind}Identity" for kind in ("Controller", "Static", "Role"))
ARN = "arn:aws:iam::222222222222:role/capa"
WORKER = cluster_api_tags("prod", "team/worker")


@pytest.fixture
def ec2(monkeypatch):
    with EC2() as ec2:
        monkeypatch.setenv("AWS_ENDPOINT_URL", ec2.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ec2.key.id)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", ec2.key.secret)
        yield ec2


@pytest.fixture
def references():
    return FakeReferences()


@pytest.fixture
def driver(ec2, references):
    return cluster_api_driver(references, identityRef=references.add_static(ec2.key))


def test_leaves_other_kinds_alone(references):
    assert cluster_api_driver(references, kind="AWSManagedCluster") is None


def test_needs_a_region(references):
    with pytest.raises(ConfigurationError, match=r"spec\.region is missing"):
        cluster_api_driver(references, ambient=True, region="")


@pytest.mark.parametrize("ignore_filters", [False, True])
def test_only_the_clusters_own_workers_can_be_deleted(ec2, driver, ignore_filters):
    ec2.ignore_filters = ignore_filters
    pool = cluster_api_tags("prod", None)
    worker = ec2.add_instance("worker", WORKER)
    for name, tags in {
        "control plane": cluster_api_tags("prod", "team/control plane", "control-plane"),
        "bastion": cluster_api_tags("prod", None, "bastion"),
        "no role": {f"{PREFIX}cluster/prod": "owned"},
        "pool": pool | {"aws:autoscaling:groupName": "mp-0"},
        "detached": pool | {f"{PREFIX}bootstrap-data-secret": "team/mp-0"},
        "namesake": cluster_api_tags("prod", "team-2/worker"),
        "shared": WORKER | {f"{PREFIX}cluster/prod": "shared"},
        "other cluster": cluster_api_tags("prod-2", "team/worker"),
    }.items():
        ec2.add_instance(name, tags)

    first, *others = driver.list_vms()

    assert first.provider_id == worker.node_provider_id
    assert {vm.machine_name: vm.protected or vm.owner for vm in others} == {
        "control plane": True,
        "bastion": True,
        "no role": True,
        "pool": "Auto Scaling group mp-0",
        "detached": "a MachinePool",
        "namesake": "Machine team-2/worker",
    }
    for vm in others:
        with pytest.raises(RefusedError):
            driver.delete_vm(vm)
    driver.delete_vm(first)
    assert ec2.terminated == [worker.id]


def test_clusters_of_one_name_in_one_account_have_their_own_scopes(ec2, references, driver):
    namesake = cluster_api_driver(references, namespace="team-2", identityRef=references.add_static(ec2.key))
    ec2.add_instance("worker", WORKER)
    assert driver.scope != namesake.scope
    assert driver.scope.split()[0] == namesake.scope.split()[0]
    assert [vm.owner for each in (driver, namesake) for vm in each.list_vms()] == ["", "Machine team/worker"]


def test_control_planes_and_bastions_are_listed_as_not_workers(ec2, driver):
    ec2.add_instance("cp", cluster_api_tags("prod", "team/cp", "control-plane"))
    ec2.add_instance("prod-bastion", cluster_api_tags("prod", None, "bastion"))
    ec2.add_instance("kept", WORKER | {"mcm-safety-keep": ""})
    assert [vm.protection for vm in driver.list_vms()] == [
        *[Protection.NOT_A_WORKER] * 2,
        Protection.KEEP_TAG,
    ]


def test_instances_that_share_one_name_tag_are_told_apart_by_their_machines(ec2, driver):
    """cluster-api-provider-aws 4629: `additionalTags` replaces the Name tag."""
    ec2.add_instance("prod-node", cluster_api_tags("prod", "team/new"))
    leaked = ec2.add_instance("prod-node", cluster_api_tags("prod", "team/old"))
    ec2.add_instance("untagged", cluster_api_tags("prod", None))

    assert sorted(vm.other_names for vm in driver.list_vms()) == [(), ("new",), ("old",)]
    driver.delete_vm(list(driver.list_vms())[1])
    assert ec2.terminated == [leaked.id]


def test_an_eks_clusters_instances_carry_the_eks_name_and_its_bastion_the_clusters(ec2, references):
    spec = {"eksClusterName": "team_prod-cp", "identityRef": references.add_static(ec2.key)}
    driver = cluster_api_driver(references, kind="AWSManagedControlPlane", **spec)
    worker = ec2.add_instance("worker", cluster_api_tags("team_prod-cp", "team/worker"))
    ec2.add_instance("managed", cluster_api_tags("team_prod-cp", None) | {"eks:nodegroup-name": "pool"})
    ec2.add_instance("bastion", cluster_api_tags("prod", None, "bastion"))
    ec2.add_instance("another cluster's", WORKER)

    first, managed, bastion = driver.list_vms()

    assert (managed.owner, bastion.protection) == ("EKS node group pool", Protection.NOT_A_WORKER)
    assert driver.location.cluster == "team_prod-cp"
    driver.delete_vm(first)
    assert ec2.terminated == [worker.id]


def test_an_eks_cluster_without_its_name_is_an_error(references):
    with pytest.raises(ConfigurationError, match=r"spec\.eksClusterName is missing"):
        cluster_api_driver(references, kind="AWSManagedControlPlane", ambient=True)


def test_five_launches_for_one_machine_are_five_vms(ec2, driver):
    """cluster-api-provider-aws 5794."""
    recorded, *extra = (ec2.add_instance("worker", WORKER) for _ in range(5))
    for vm in list(driver.list_vms()):
        if driver.vm_id(vm.provider_id) != driver.vm_id(recorded.node_provider_id):
            driver.delete_vm(vm)
    assert (ec2.alive(), ec2.terminated) == ([recorded], [each.id for each in extra])


@pytest.mark.parametrize("kind", [None, CONTROLLER, ROLE])
def test_the_controllers_credentials_are_ambient_ones(ec2, references, kind):
    ec2.add_instance("worker", WORKER)
    ref = kind and references.add(kind, "default", roleARN=ec2.add_role("capa", trusts=ec2.key.id))
    with pytest.raises(ConfigurationError, match="--ambient-credentials"):
        cluster_api_driver(references, identityRef=ref)
    assert names(cluster_api_driver(references, identityRef=ref, ambient=True)) == ["worker"]


@pytest.mark.parametrize("kind", [CONTROLLER, STATIC, ROLE])
def test_a_forbidden_identity_is_not_used_directly_or_as_a_source(references, kind):
    forbidden = {"kind": kind, "name": "default"}
    for ref in (forbidden, references.add(ROLE, "outer", roleARN=ARN, sourceIdentityRef=forbidden)):
        with pytest.raises(ConfigurationError, match=f"{kind} default is missing or forbidden"):
            cluster_api_driver(references, identityRef=ref, ambient=True)


def test_a_static_identitys_secret_may_be_elsewhere_and_hold_a_session(ec2, references, monkeypatch):
    key = ec2.add_key("222222222222", token="session")
    ec2.add_instance("worker", WORKER, account=key.account)
    ref = references.add_static(key, namespace="providers")
    with pytest.raises(ConfigurationError, match="capa-system/keys"):
        cluster_api_driver(references, identityRef=ref)
    monkeypatch.setenv("MCM_AWS_IDENTITY_NAMESPACE", "providers")
    assert names(cluster_api_driver(references, identityRef=ref)) == ["worker"]


def test_follows_a_chain_of_roles(ec2, references):
    key = ec2.add_key("444444444444")
    hop = ec2.add_role("hop", trusts=key.id, account="333333333333")
    last = ec2.add_role("capa", trusts=hop, account="222222222222", external_id="handshake")
    ec2.add_instance("worker", WORKER, account="222222222222")
    source = references.add(ROLE, "hop", roleARN=hop, sourceIdentityRef=references.add_static(key))

    def build(**spec):
        ref = references.add(ROLE, "last", roleARN=last, sourceIdentityRef=source, **spec)
        return cluster_api_driver(references, identityRef=ref)

    driver = build(externalID="handshake", sessionName="capa", inlinePolicy="{}", durationSeconds=900)
    assert driver.scope == "aws:222222222222 eu-west-1 cluster-api=team/prod"
    assert names(driver) == names(driver) == ["worker"]
    _, call = ec2.calls("AssumeRole")
    assert [call.form[name] for name in ("RoleSessionName", "Policy", "DurationSeconds")] == [
        "capa",
        "{}",
        "900",
    ]

    with pytest.raises(PermissionDeniedError, match=f"sts:AssumeRole on {last}.*trust policy"):
        names(build())
    with pytest.raises(ConfigurationError, match="out of range"):
        names(build(durationSeconds=5))


def test_a_session_near_its_end_is_renewed(ec2, references, monkeypatch):
    from mcm_aws import credentials

    arn = ec2.add_role("capa", trusts=ec2.key.id)
    ref = references.add(ROLE, "role", roleARN=arn, durationSeconds=900)
    driver = cluster_api_driver(references, identityRef=ref, ambient=True)
    names(driver)
    monkeypatch.setattr(credentials, "_MARGIN", credentials._MARGIN * 2)
    names(driver)
    assert len({call.headers["X-Amz-Security-Token"] for call in ec2.calls("DescribeInstances")}) == 2


@pytest.mark.parametrize(
    ("length", "message"), [(1, "0 -> 0 is a cycle"), (2, "0 -> 1 -> 0"), (50, "over 10")]
)
def test_a_chain_without_end_is_an_error(references, length, message):
    for number in range(length):
        source = {"kind": ROLE, "name": str((number + 1) % length)}
        references.add(ROLE, str(number), roleARN=ARN, sourceIdentityRef=source)
    with pytest.raises(ConfigurationError, match=message):
        cluster_api_driver(references, identityRef={"kind": ROLE, "name": "0"}, ambient=True)


@pytest.mark.parametrize("ref", [{}, "default", {"kind": "Secret", "name": "a"}, {"kind": ROLE, "name": 1}])
def test_a_malformed_reference_is_not_taken_for_none(references, ref):
    with pytest.raises(ConfigurationError, match="names no AWS identity"):
        cluster_api_driver(references, identityRef=ref, ambient=True)


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        (CONTROLLER, {}, "the only valid name is default"),
        (STATIC, {}, "secretRef is not a name"),
        (STATIC, {"secretRef": "empty"}, "Secret capa-system/empty has no value for AccessKeyID"),
        (ROLE, {}, "roleARN is missing or malformed"),
        (ROLE, {"roleARN": ARN, "externalID": 1234}, "externalID has the wrong type"),
    ],
)
def test_a_malformed_identity_is_named(references, kind, spec, message):
    references.secrets["empty", "capa-system"] = {}
    with pytest.raises(ConfigurationError, match=message):
        cluster_api_driver(references, identityRef=references.add(kind, "odd", **spec), ambient=True)
