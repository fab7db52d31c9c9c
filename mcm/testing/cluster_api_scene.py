"""Puts one Cluster API cluster into a management cluster, fake or real, as its controllers would."""

from collections.abc import Mapping
from typing import Any, Self

from mcm.kube.api import Client, Named, Resource
from mcm.kube.resources import SECRETS
from mcm.runtime.clock import Clock
from mcm.testing.scenery import Scenery

CORE = "cluster.x-k8s.io"
INFRA = f"infrastructure.{CORE}"


class ClusterApiScene:
    """A Cluster whose infrastructure kinds are `<provider>Cluster` and `<provider>Machine`.

    Its Nodes go into `target`, which by default is the management cluster. Adding a name again updates it.
    """

    def __init__(
        self,
        client: Client,
        clock: Clock,
        namespace: str,
        name: str,
        provider: str = "Fake",
        target: Scenery | None = None,
    ) -> None:
        self.client, self.namespace, self.name, self.provider = client, namespace, name, provider
        self.scenery = Scenery(client, clock, namespace)
        nodes = target or self.scenery
        self.add_node, self.remove_node = nodes.add_node, nodes.remove_node

    def __str__(self) -> str:
        """The name by which mcm knows the cluster."""
        return f"{self.namespace}/{self.name}"

    def create(
        self,
        infra_spec: Mapping[str, Any] | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        **spec: Any,
    ) -> Self:
        """Create the Cluster, and also its infrastructure cluster if `infra_spec` is given."""
        kind, infra_name = f"{self.provider}Cluster", f"{self.name}-infra"
        if infra_spec is not None:
            self.put(INFRA, kind, infra_name, {"spec": infra_spec})
        spec["infrastructureRef"] = self._reference(kind, infra_name)
        self.put(CORE, "Cluster", self.name, {"metadata": {"labels": labels or {}}, "spec": spec})
        return self

    def pause(self, paused: bool = True) -> None:
        """Set the Cluster's `spec.paused`, as `clusterctl move` does."""
        self.put(CORE, "Cluster", self.name, {"spec": {"paused": paused}})

    def remove(self) -> None:
        """Delete the Cluster object and nothing else."""
        self.delete(CORE, "Cluster", self.name)

    def set_kubeconfig(self, text: str) -> None:
        self.scenery.add_secret(f"{self.name}-kubeconfig", {"value": text})

    def remove_kubeconfig(self) -> None:
        self.client.delete(SECRETS, f"{self.name}-kubeconfig", self.namespace)

    def add_machine(
        self, name: str, provider_id: str = "", *, phase: str = "Running", node: str = ""
    ) -> None:
        """Add the infrastructure machine `name`, after which the VM is named, and its Machine."""
        self.add_infra_machine(name, provider_id)
        self.add_core_machine(name, provider_id, phase=phase, node=node)

    def add_core_machine(
        self, name: str, provider_id: str = "", *, phase: str = "Running", node: str = ""
    ) -> None:
        """Add only the Machine, `machine-of-<name>`. The two names differ under a ClusterClass too."""
        spec = {
            "clusterName": self.name,
            "bootstrap": {"dataSecretName": "bootstrap"},
            "infrastructureRef": self._reference(f"{self.provider}Machine", name),
            "providerID": provider_id or None,
        }
        body: dict[str, Any] = {"metadata": self._metadata(), "spec": spec}
        if phase or node:
            body["status"] = {"phase": phase or None, "nodeRef": {"name": node} if node else None}
        self.put(CORE, "Machine", f"machine-of-{name}", body)

    def add_infra_machine(self, name: str, provider_id: str = "") -> None:
        spec = {**self._required_machine_spec(), "providerID": provider_id or None}
        self.put(INFRA, f"{self.provider}Machine", name, {"metadata": self._metadata(), "spec": spec})

    def remove_machine(self, name: str) -> None:
        """Delete both objects that `add_machine` added."""
        self.delete(CORE, "Machine", f"machine-of-{name}")
        self.delete(INFRA, f"{self.provider}Machine", name)

    def remove_machines(self) -> None:
        """Delete all Machines and infrastructure machines of this cluster."""
        ours = f"{CORE}/cluster-name={self.name}"
        for resource in (self._find(CORE, "Machine"), self._find(INFRA, f"{self.provider}Machine")):
            for each in self.client.list(resource, Named, self.namespace, labels=ours).items:
                self.client.delete(resource, each.metadata.name, self.namespace)

    def put(self, group: str, kind: str, name: str, body: Mapping[str, Any]) -> None:
        """Create or patch any object in the cluster's namespace."""
        self.scenery.put(self._find(group, kind), name, body)

    def delete(self, group: str, kind: str, name: str) -> None:
        self.client.delete(self._find(group, kind), name, self.namespace)

    def _required_machine_spec(self) -> Mapping[str, Any]:
        """The fields that the provider's CRD requires of an infrastructure machine."""
        return {}

    def _find(self, group: str, kind: str) -> Resource:
        if resource := self.client.find(group, kind):
            return resource
        raise LookupError(f"the cluster has no kind {kind}.{group}; install its CRD first")

    def _metadata(self) -> dict[str, Any]:
        return {"labels": {f"{CORE}/cluster-name": self.name}}

    def _reference(self, kind: str, name: str) -> dict[str, str]:
        if self._find(CORE, "Cluster").version == "v1beta1":
            return {"apiVersion": f"{INFRA}/v1beta1", "kind": kind, "name": name, "namespace": self.namespace}
        return {"apiGroup": INFRA, "kind": kind, "name": name}
