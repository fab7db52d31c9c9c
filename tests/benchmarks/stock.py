"""The baseline: the stock SDK lists a class's VMs, reads no cluster and judges nothing.

It runs as a process, takes its job as JSON on standard input, and prints what each listing cost. Neither
importing the SDK nor building its client is counted.
"""

import json
import os
import sys
import time


def aws(spec, secret):
    import boto3

    client = boto3.client(
        "ec2",
        spec["region"],
        aws_access_key_id=secret["accessKeyID"],
        aws_secret_access_key=secret["secretAccessKey"],
    )
    filters = [{"Name": "tag-key", "Values": [key]} for key in spec["tags"]]
    filters.append({"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]})
    paginator = client.get_paginator("describe_instances")
    return lambda: {
        vm["InstanceId"]: next(tag["Value"] for tag in vm["Tags"] if tag["Key"] == "Name")
        for page in paginator.paginate(Filters=filters, MaxResults=1000)
        for reservation in page["Reservations"]
        for vm in reservation["Instances"]
    }


def gcp(spec, secret):
    from google.cloud.compute_v1 import InstancesClient

    account, tags = json.loads(secret["serviceAccountJSON"]), set(spec["tags"])
    client = InstancesClient.from_service_account_info(
        account, client_options={"api_endpoint": os.environ["MCM_GCP_ENDPOINT"]}
    )
    return lambda: {
        vm.id: vm.name
        for vm in client.list(project=account["project_id"], zone=spec["zone"])
        if tags.issubset(vm.tags.items)
    }


def azure(spec, secret):
    """Of VMs only, although mcm's driver lists NICs and disks too."""
    from azure.identity import ClientSecretCredential
    from azure.mgmt.compute import ComputeManagementClient

    url = os.environ["MCM_AZURE_ENDPOINT"]
    login = (secret[key] for key in ("tenantID", "clientID", "clientSecret"))
    credential = ClientSecretCredential(*login, authority=url, disable_instance_discovery=True)
    client = ComputeManagementClient(
        credential, secret["subscriptionID"], base_url=url, credential_scopes=[f"{url}/.default"]
    )
    return lambda: {
        vm.id: vm.name
        for vm in client.virtual_machines.list(spec["resourceGroup"])
        if spec["tags"].keys() <= vm.tags.keys()
    }


def main():
    job = json.load(sys.stdin)
    listing = {"AWS": aws, "GCP": gcp, "Azure": azure}[job["provider"]](job["spec"], job["secret"])
    for _ in range(job["times"]):
        began, cpu = time.monotonic(), time.process_time()
        vms = len(listing())
        print(json.dumps({"vms": vms, "seconds": time.monotonic() - began, "cpu": time.process_time() - cpu}))


if __name__ == "__main__":
    main()
