"""Networks and their parts in the GCE emulator, as Gardener and Cluster API build them.

They are documents of `cloud.resources`, except the firewall rules, which are in `cloud.balancing`.
"""

from tests.support.clouds import gce_wire as wire

_REGION = "europe-west1"


class Networks:
    def __init__(self, cloud):
        self.shared_vpc_host = False
        self._cloud, self._resources = cloud, cloud.resources
        cloud.route("GET", "", "compute.projects.get", self._project)

    def add_network(self, name, *, auto=False, **fields):
        network = self._resources.put(f"global/networks/{name}", autoCreateSubnetworks=auto, **fields)
        gateway = self._resources.link("global/gateways/default-internet-gateway")
        self.add_part(f"global/routes/default-route-{name}", name, nextHopGateway=gateway)
        if auto:
            self.add_part(f"regions/{_REGION}/subnetworks/{name}", name)
        return network

    def add_part(self, path, network, **fields):
        return self._resources.put(path, network=self._resources.link(f"global/networks/{network}"), **fields)

    def add_nat(self, router, name, subnets=(), **fields):
        """Add a gateway to the router of this ID. Without `subnets`, it serves the whole network."""
        nat = {"name": name, "natIpAllocateOption": "AUTO_ONLY", "minPortsPerVm": 2048, **fields}
        nat["sourceSubnetworkIpRangesToNat"] = (
            "LIST_OF_SUBNETWORKS" if subnets else "ALL_SUBNETWORKS_ALL_IP_RANGES"
        )
        if subnets:
            nat["subnetworks"] = [{"name": self._resources.link(each)} for each in subnets]
        self._resources.put(router, nats=[*self.nats(router), nat])
        if nat["natIpAllocateOption"] == "AUTO_ONLY":
            users = [self._resources.link(router)]
            self._resources.add_address(f"nat-auto-ip-{name}", purpose="NAT_AUTO", users=users)
        return f"{router}/nats/{name}"

    def nats(self, router):
        return self._resources.documents[router.split("/", 2)[2]].get("nats", [])

    def add_shoot(self, shoot, *, network=None, router=None):
        """A shoot's infrastructure and one worker, which is returned. It may use its owner's network."""
        if network is None:
            self.add_network(network := shoot)
            path = f"regions/{_REGION}/routers/{shoot}-cloud-router"
            router = self.add_part(path, network, description="gardener-managed router")
        path = f"regions/{_REGION}/subnetworks/{shoot}-nodes"
        subnet = self.add_part(path, network, description="gardener-managed worker subnet")
        self.add_nat(router, f"{shoot}-cloud-nat", [subnet])
        for rule in ("internal-access", "health-checks"):
            self._resources.add_firewall(f"{shoot}-allow-{rule}", None, network)
        worker = self._cloud.add_instance(
            f"{shoot}-pool-z1-5d4f7",
            tags=(shoot, f"kubernetes-io-cluster-{shoot}", "kubernetes-io-role-node"),
            disk_labels={"k8s-cluster-name": shoot},
            network=network,
            subnetwork=f"{shoot}-nodes",
        )
        hop = self._resources.link(worker.resource_id)
        self.add_part(
            f"global/routes/{shoot}-0b6f3f0e", network, description="k8s-node-route", nextHopInstance=hop
        )
        return worker

    def add_cluster_api_cluster(self, cluster):
        """A cluster in a network of its own, and its control-plane VM, which is returned."""
        network, mark = f"{cluster}-net", f"capg-cluster-{cluster}"
        self.add_network(network, auto=True, description=mark)
        router = self.add_part(f"regions/{_REGION}/routers/{network}-router", network, description=mark)
        self.add_nat(router, f"{network}-nat")
        vm = self._cloud.add_cluster_api_instance(
            f"{cluster}-control-plane-x7k2p",
            cluster,
            role="control-plane",
            network=network,
            subnetwork=network,
        )
        self._resources.add_api_server_load_balancer(cluster, [vm], network)
        self._resources.add_firewall(f"allow-{cluster}-healthchecks", [f"{cluster}-control-plane"], network)
        return vm

    def goes_with_its_network(self, document):
        network = document.get("network", "").rpartition("/")[2]
        auto = self._resources.documents.get(f"global/networks/{network}", {}).get("autoCreateSubnetworks")
        automatic_subnet = auto and document["selfLink"].endswith(f"/subnetworks/{network}")
        return automatic_subnet or document["name"].startswith("default-route-")

    def remove_dependents(self, link):
        """Remove what a network, or the last gateway of a router, takes with it."""
        for path, each in list(self._resources.documents.items()):
            if each.get("network") == link or (each.get("purpose") == "NAT_AUTO" and link in each["users"]):
                del self._resources.documents[path]

    def _project(self, request):
        status = "HOST" if self.shared_vpc_host else "UNSPECIFIED_XPN_PROJECT_STATUS"
        return wire.reply(
            {"kind": "compute#project", "name": self._cloud.project, "xpnProjectStatus": status}
        )
