"""A worker's Machine and Node, as the steps by which their controllers write them.

Each step is a field manager, a subresource and a merge patch; the first creates the object. The API server
adds the managedFields.
"""

import hashlib

_IMAGES = 25
_TIME = "2025-03-01T12:00:00Z"
_UID = "00000000-0000-4000-8000-000000000000"
_POOL_LABELS = {
    "kubernetes.io/arch": "amd64",
    "networking.gardener.cloud/node-local-dns-enabled": "true",
    "node.kubernetes.io/role": "node",
    "worker.garden.sapcloud.io/group": "pool",
    "worker.gardener.cloud/cri-name": "containerd",
    "worker.gardener.cloud/pool": "pool",
    "worker.gardener.cloud/system-components": "true",
}


def _conditions(*rows):
    keys = ("type", "status", "reason", "message")
    times = {"lastHeartbeatTime": _TIME, "lastTransitionTime": _TIME}
    return [dict(zip(keys, row, strict=True)) | times for row in rows]


def _all_conditions():
    problems = ("KernelDeadlock", "ReadonlyFilesystem", "FrequentKubeletRestart", "FrequentContainerdRestart")
    return _conditions(
        *((name, "False", f"No{name}", f"the node shows no sign of {name}") for name in problems),
        ("NetworkUnavailable", "False", "RouteCreated", "the route to this node's pods exists"),
        *(
            (f"{name}Pressure", "False", f"KubeletHasSufficient{name}", f"kubelet has sufficient {name}")
            for name in ("Memory", "Disk", "PID")
        ),
        ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
    )


def _image(number):
    repository = f"registry.example.com/platform/releases/component-{number}"
    digest = hashlib.sha256(repository.encode()).hexdigest()
    names = [f"{repository}@sha256:{digest}", f"{repository}:v1.{number}.0"]
    return {"names": names, "sizeBytes": 20_000_000 + number * 1_234_567}


def node_steps(worker):
    resources = {"cpu": "4", "ephemeral-storage": "50Gi", "hugepages-1Gi": "0", "hugepages-2Mi": "0"}
    resources |= {"memory": "16069276Ki", "pods": "110"}
    labels = {"kubernetes.io/hostname": worker.node, "kubernetes.io/os": "linux", **_POOL_LABELS}
    place = {
        "node.kubernetes.io/instance-type": "m5.xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": "eu-west-1a",
    }
    annotations = {
        "csi.volume.kubernetes.io/nodeid": '{"disk.csi.example.com":"i-00000000000000000"}',
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": _all_conditions(),
        "addresses": [
            {"type": "InternalIP", "address": "10.250.0.4"},
            {"type": "InternalDNS", "address": worker.node},
            {"type": "Hostname", "address": worker.node},
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "nodeInfo": {
            "machineID": _UID.replace("-", ""),
            "systemUUID": _UID,
            "bootID": _UID,
            "kernelVersion": "6.6.63-cloud-amd64",
            "osImage": "Example Linux 1592.4",
            "containerRuntimeVersion": "containerd://1.7.20",
            "kubeletVersion": "v1.34.0",
            "operatingSystem": "linux",
            "architecture": "amd64",
        },
        "images": [_image(number) for number in range(_IMAGES)],
    }
    pods = {"podCIDR": "100.64.0.0/24", "podCIDRs": ["100.64.0.0/24"]}
    identity = {"providerID": worker.node_provider_id}
    machine = {"node.gardener.cloud/machine-name": worker.name}
    return [
        ("kubelet", "", {"metadata": {"name": worker.node, "labels": labels, "annotations": annotations}}),
        ("cloud-controller", "", {"metadata": {"labels": place}, "spec": identity}),
        ("kube-controller", "", {"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": "0"}}}),
        ("kube-controller", "", {"spec": pods}),
        ("machine-controller", "", {"metadata": {"labels": machine}}),
        ("kubelet", "/status", {"status": status}),
    ]


def machine_steps(worker):
    owner = {"apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "MachineSet", "name": "pool-z1-5d8f7"}
    metadata = {
        "name": worker.name,
        "generateName": "pool-z1-5d8f7-",
        "labels": {"machine-template-hash": "1849302756", "name": "pool-z1"},
        "annotations": {"machinepriority.machine.sapcloud.io": "3"},
        "ownerReferences": [owner | {"uid": _UID, "controller": True, "blockOwnerDeletion": True}],
    }
    spec = {
        "class": {"kind": "MachineClass", "name": "pool-0"},
        "nodeTemplate": {"metadata": {"labels": _POOL_LABELS}, "spec": {}},
    }
    adopted = {
        "labels": {"node": worker.node},
        "finalizers": ["machine.sapcloud.io/machine-controller-manager"],
    }
    status = {
        "conditions": _all_conditions(),
        "currentStatus": {"phase": "Running", "lastUpdateTime": _TIME},
        "lastOperation": {
            "description": f"Machine {worker.name} has joined the cluster",
            "lastUpdateTime": _TIME,
            "state": "Successful",
            "type": "Create",
        },
    }
    return [
        ("machine-controller-manager", "", {"metadata": metadata, "spec": spec}),
        ("machine-controller", "", {"metadata": adopted, "spec": {"providerID": worker.provider_id}}),
        ("machine-controller", "/status", {"status": status}),
    ]
