import base64
import codecs
import json
import time

import pytest
import yaml

from mcm.cloud.plugins import Plugins
from mcm.errors import Failure
from mcm.kube import documents, manifests
from mcm.kube.documents import parse_documents
from mcm.kube.manifests import load_manifests
from mcm.sources.base import Access
from mcm.sources.gardener import Gardener, read_classes

TEXT = """\
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata: {name: pool, namespace: shoot}
provider: Fake
providerSpec:
  tags:
    cluster: "1"
    spot: "no"
    version: "1.10"
    empty: ""
secretRef: {name: base, namespace: shoot}
credentialsSecretRef: {name: keys}
---
apiVersion: v1
kind: Secret
metadata: {name: base, namespace: shoot}
data: {id: b2xk, userData: Ym9vdA==}
---
apiVersion: v1
kind: Secret
metadata: {name: keys, namespace: shoot}
data: {id: MDEyMw==}
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: Machine
metadata: {name: "1234", namespace: shoot, labels: {node: "n"}}
spec: {providerID: "fake:///1"}
status: {currentStatus: {phase: Running}}
---
apiVersion: v1
kind: Node
metadata: {name: "n"}
status: {conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}]}
"""
OBJECTS = list(yaml.safe_load_all(TEXT))
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS, "metadata": {"resourceVersion": ""}}
WRAPPED = base64.b64encode(b"boot").decode()


def understood(*paths):
    files = load_manifests([str(each) for each in paths])
    access = Access(control=files, plugins=Plugins(), from_files=True)
    (found,) = Gardener(access).discover(set()).clusters
    (only,) = read_classes(access, found.namespace)
    snapshot = found.open(files).snapshot(wide=True)
    return (
        dict(only.machine_class.provider_spec["tags"]),
        dict(only.secret),
        [(each.name, each.provider_id, each.phase, each.node_name) for each in snapshot.machines],
        [(each.name, each.ready) for each in snapshot.nodes],
    )


EXPECTED = (
    {"cluster": "1", "spot": "no", "version": "1.10", "empty": ""},
    {"id": b"0123", "userData": b"boot"},
    [("1234", "fake:///1", "Running", "n")],
    [("n", True)],
)
FORMS = {
    "documents": TEXT.encode(),
    "unquoted": TEXT.replace('"', "").encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "joined boms": TEXT.replace("---\n", "---\n\ufeff").encode(),
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "yaml list": yaml.dump(LIST).encode(),
    "json list": json.dumps(LIST, indent="\t").encode(),
    "json list from powershell": json.dumps(LIST).encode("utf-16"),
    "json array": json.dumps(OBJECTS).encode(),
    "json in a row": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "empty documents": f"---\n# nothing\n---\n{TEXT}---\n\n---\n{{}}\n".encode(),
    "other kinds": (
        TEXT + "---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: x}}\n"
        "---\n{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}\n"
        "---\n{apiVersion: machine.openshift.io/v1beta1, kind: Machine, metadata: {name: x}}\n"
    ).encode(),
    "stringData": TEXT.replace("data: {id: MDEyMw==}", "data: {id: b2xk}\nstringData: {id: 0123}").encode(),
    "wrapped base64": TEXT.replace("Ym9vdA==", f'"{WRAPPED[:4]}\\n{WRAPPED[4:]}\\n"').encode(),
    "nulls": TEXT.replace("spec: {", "spec: {class: null, ")
    .replace("labels:", "annotations: null, labels:")
    .encode(),
    "machine without a namespace": TEXT.replace('"1234", namespace: shoot', '"1234"').encode(),
    "merge keys": TEXT.replace(
        '  tags:\n    cluster: "1"', "  x: &x {cluster: 1, spot: x}\n  tags:\n    <<: *x"
    ).encode(),
    "typed list": yaml.dump_all(
        [
            *OBJECTS[:4],
            {
                "apiVersion": "v1",
                "kind": "NodeList",
                "items": [{k: OBJECTS[4][k] for k in ("metadata", "status")}],
            },
        ]
    ).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_reads_files_as_people_have_them(tmp_path, form):
    (tmp_path / "input").write_bytes(FORMS[form])

    assert understood(tmp_path / "input") == EXPECTED


def test_reads_the_manifests_of_a_folder_tree(tmp_path):
    (tmp_path / "sub").mkdir(), (tmp_path / ".git").mkdir()
    for name, each in zip(("a.yaml", "b.YML", "sub/c.json", "sub/d.yaml", "e.yaml"), OBJECTS, strict=True):
        (tmp_path / name).write_text(json.dumps(each))
    for name, text in {"README.md": "# [", "values.yaml": "replicas: 2", ".git/x.yaml": "["}.items():
        (tmp_path / name).write_text(text)

    assert understood(tmp_path) == EXPECTED


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
TOWER = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases expand"),
        (TOWER, "nested more than 100"),
        ("a: &a [*a]", "no finished anchor"),
        ("[" * 101 + "]" * 101, "nested more than 100"),
        ("[" * 200_000, "nested more than 100"),
        ("a: " + "[" * 200_000, "nested more than 100"),
        (yaml.dump(LIST) * 2, "put `---` between them"),
        (yaml.dump(LIST).partition("kind: List")[0], "cut short"),
        (json.dumps(LIST)[:-50], "not valid YAML or JSON at line 1"),
        (json.dumps(LIST | {"metadata": {"continue": "x"}}), "only one page"),
        ("kind: Secret\nstringData:\n  key: hunter2: hunter2\n", "line 3"),
        ("NAME    STATUS\nweb-1   Running\n", "not a Kubernetes object"),
        ("metadata:\n  name: {{ .Values.name }}\n", "unrendered template"),
        ("apiVersion: machine.sapcloud.io/v1alpha1\nkind: Machine\n", "without metadata.name"),
        (TEXT.replace("namespace: shoot", "namespace: Shoöt", 1), "is not a namespace"),
        ("{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: ö}}", "is not a name;"),
        (TEXT.replace("kind: Machine\n", "kind: machine\n"), "write Machine"),
        (TEXT.replace("kind: Node", "kind: \uff2eode."), "write Node"),
        (TEXT.replace("machine.sapcloud", "Machine.sapcloud"), "write machine.sapcloud.io"),
        ("\x7fELF\x02\x01", "a control character"),
        ("a: \udce9", "a byte that is not text, at position 3"),
        ("a\0:\0 \0b\0", "save it as YAML or JSON in UTF-8"),
    ],
    ids=lambda value: value[:25].encode("ascii", "replace").decode().replace("\x7f", ""),
)
def test_refuses_what_it_cannot_trust_and_never_quotes_it(tmp_path, text, cause):
    (tmp_path / "input").write_bytes(text.encode(errors="surrogateescape"))

    with pytest.raises(Failure, match=cause) as refusal:
        load_manifests([str(tmp_path / "input")])

    assert "input" in refusal.value.problem.object
    assert "hunter2" not in str(refusal.value)


def test_refuses_input_past_the_size_limit(tmp_path, monkeypatch):
    for module in (documents, manifests):
        monkeypatch.setattr(module, "MAX_BYTES", 2**20)
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text("#" * 600_000)

    with pytest.raises(Failure, match="past 1 MiB"):
        load_manifests([str(tmp_path)])
    with pytest.raises(Failure, match="larger than 1 MiB"):
        parse_documents(b"#" * (2**20 + 1), "x")


@pytest.mark.parametrize(
    ("ambient", "from_files", "excused"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_a_missing_secret_is_excused_only_in_files_with_ambient_credentials(ambient, from_files, excused):
    access = Access(
        control=manifests.Manifests(OBJECTS[:2]), plugins=Plugins(), ambient=ambient, from_files=from_files
    )

    (only,) = read_classes(access, "shoot")

    assert ("Secret shoot/keys: is not in the input" not in str(only)) == excused


def test_a_long_merge_list_is_read_and_the_first_source_wins():
    sources = ", ".join(f"{{k{number}: {number}, shared: {number}}}" for number in range(40_000))

    (merged,) = parse_documents(f"<<: [{sources}]\nk1: own".encode(), "x")

    assert (len(merged), merged["shared"], merged["k1"], merged["k39999"]) == (40_001, 0, "own", 39_999)


def test_a_merge_list_costs_about_as_much_as_any_other_list():
    sources = ", ".join(f"{{k{number}: 1}}" for number in range(30_000))

    def cpu_seconds(key):
        began = time.thread_time()
        parse_documents(f"{key}: [{sources}]".encode(), "x")
        return time.thread_time() - began

    # A parser that copies the merged mapping for each source takes quadratic time.
    assert any(cpu_seconds("<<") < 8 * cpu_seconds("plain") for _ in range(2))


@pytest.mark.parametrize("unit", [b"{}", b"{}\n", b"{},", b"- {}\n", b"{}\n---\n", b"[]"])
def test_a_flood_of_tiny_values_is_refused_before_it_is_parsed(unit, monkeypatch):
    monkeypatch.delattr(documents, "_json")

    with pytest.raises(Failure, match="too many values"):
        parse_documents(unit * (6_000_000 // len(unit)), "x")


def test_values_are_limited_in_any_notation_and_across_files(tmp_path, monkeypatch):
    for module in (documents, manifests):
        monkeypatch.setattr(module, "MAX_VALUES", 100)
    for name in "ab":
        (tmp_path / f"{name}.json").write_text("{}" * 60)

    with pytest.raises(Failure, match="too many values"):
        parse_documents((b"- " * 50 + b"x\n") * 5, "x")
    with pytest.raises(Failure, match=r"b\.json: gives the input too many values"):
        load_manifests([str(tmp_path)])
