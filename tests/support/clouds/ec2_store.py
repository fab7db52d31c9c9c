"""The AWS emulator's state, and the methods by which a test sets it up and looks at it.

Each record's XML is rendered when it changes, so that a listing only has to join bytes.
"""

import itertools
import threading
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

from tests.support.clouds import ec2_xml
from tests.support.clouds.ec2_network import (
    Endpoint,
    InternetGateway,
    NatGateway,
    Network,
    Part,
    RouteTable,
    SecurityGroup,
    Subnet,
)
from tests.support.clouds.ec2_resources import (
    ACCOUNT,
    NIC,
    REGION,
    Address,
    Instance,
    LoadBalancer,
    TargetGroup,
    Volume,
)

GONE = ("shutting-down", "terminated")


class Store:
    def __init__(self):
        self.lock = threading.RLock()
        self.numbers = itertools.count(1)
        self._records = {}
        self._rendered = {}
        self._listed = defaultdict(list)  # by kind, account and region; IDs stay, so page tokens stay valid
        self._parts = defaultdict(dict)

    def add_instance(self, name, tags, **fields):
        """Launch an instance with a root volume and a NIC.

        `name` is its Name tag, or None for no such tag. `fields` are those of Instance.
        """
        number = next(self.numbers)
        fields = {"id": f"i-0{number:016x}", "private_ip": _ip(10, number)} | fields
        instance = Instance(tags=dict(tags) | ({} if name is None else {"Name": name}), **fields)
        with self.lock:
            for part in instance.launch_parts() if instance.state != "terminated" else ():
                self._put(part)
            return self._put(instance)

    def add_volume(self, tags, **fields):
        return self._put(Volume(id=f"vol-0{next(self.numbers):016x}", tags=dict(tags), **fields))

    def add_nic(self, tags, **fields):
        number = next(self.numbers)
        fields.setdefault("private_ip", _ip(10, number))
        return self._put(NIC(id=f"eni-0{number:016x}", tags=dict(tags), **fields))

    def add_address(self, tags, **fields):
        number = next(self.numbers)
        address = Address(id=f"eipalloc-0{number:016x}", tags=dict(tags), public_ip=_ip(3, number), **fields)
        return self._put(address)

    def add_load_balancer(
        self, name, tags, *, type="network", targets=None, target_type="instance", **fields
    ):
        """Make a load balancer with its NIC, and a target group with the same tags unless it is classic.

        `targets` are instance IDs or addresses, or a dict that gives the health of each.
        """
        number = next(self.numbers)
        place = {"account": ACCOUNT, "region": REGION}
        place |= {key: fields[key] for key in ("account", "region", "vpc") if key in fields}
        arn = f"arn:aws:elasticloadbalancing:{place['region']}:{place['account']}"
        path = name if type == "classic" else f"{type[:3]}/{name}/{number:016x}"
        health = targets if isinstance(targets, dict) else dict.fromkeys(targets or (), "healthy")
        balancer = LoadBalancer(
            id=f"{arn}:loadbalancer/{path}",
            name=name,
            tags=dict(tags),
            type=type,
            dns_name=f"{name}-{number}.elb.example",
            instances=tuple(health) if type == "classic" else (),
            **fields,
        )
        self.add_nic({}, description=balancer.nic_description, requester="amazon-elb", **place)
        if type != "classic":
            group = {"balancer": balancer.id, "type": target_type, "targets": health, **place}
            self._put(TargetGroup(id=f"{arn}:targetgroup/{name}/{number:016x}", tags=dict(tags), **group))
        return self._put(balancer)

    def add_target_group(self, name, tags):
        arn = f"arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:targetgroup/{name}/{next(self.numbers):016x}"
        return self._put(TargetGroup(id=arn, tags=dict(tags)))

    def add(self, kind, tags, **fields):
        """Make a snapshot or a part of a network. `kind` is a class of ec2_network."""
        return self._put(kind(id=f"{kind.prefix}-0{next(self.numbers):016x}", tags=dict(tags), **fields))

    def add_network(self, tags, **place):
        """Make a cluster's VPC with one of each part. `place` may give the account and the region."""
        vpc = self.add(Network, tags, **place)
        inside = {"vpc": vpc.id, **place}
        main_table = self.add(RouteTable, {}, main=True, **inside)
        default_group = self.add(SecurityGroup, {}, default=True, **inside)
        public, private = (self.add(Subnet, tags, **inside) for _ in range(2))
        gateway, group = (self.add(kind, tags, **inside) for kind in (InternetGateway, SecurityGroup))
        nic = self.add_nic({}, subnet=public.id, requester="123456789012", **inside)
        address = self.add_address(tags, nic=nic.id, **place)
        nat = self.add(NatGateway, tags, subnet=public.id, address=address.id, nic=nic.id, **inside)
        endpoint = self.add(Endpoint, tags, **inside)
        self.add(RouteTable, tags, subnets=(public.id,), gateways=(gateway.id,), **inside)
        table = self.add(RouteTable, tags, subnets=(private.id,), gateways=(nat.id, endpoint.id), **inside)
        return SimpleNamespace(
            vpc=vpc,
            main_table=main_table,
            default_group=default_group,
            public=public,
            private=private,
            gateway=gateway,
            group=group,
            address=address,
            nat=nat,
            table=table,
            endpoint=self.update(endpoint.id, tables=(table.id,)),
        )

    def get(self, record_id):
        """The record as it is now, or None if it is gone."""
        return self._records.get(record_id)

    def instance(self, instance_id):
        return self._records[instance_id]

    def all(self, kind):
        """The records of one class, in all accounts and regions."""
        with self.lock:
            return [record for record in self._records.values() if isinstance(record, kind)]

    def alive(self):
        """The instances of all accounts that are neither terminated nor shutting down."""
        return [each for each in self.all(Instance) if each.state not in GONE]

    def update(self, record_id, **changes):
        """Change a record. An instance that becomes terminated loses its volumes and NICs, as on EC2."""
        with self.lock:
            record = self._put(replace(self._records[record_id], **changes))
            if changes.get("state") == "terminated":
                for part in self.parts_of(record_id):
                    if part.delete_on_termination:
                        self.forget(part.id)
                    else:
                        self.update(part.id, instance="")
        return record

    def forget(self, record_id):
        """Remove a record, as EC2 does with an instance about an hour after its termination."""
        with self.lock:
            if isinstance(self._records[record_id], Instance):
                self.update(record_id, state="terminated")
            record = self._records.pop(record_id)
            self._rendered.pop(record_id, None)
            self._render_instance(getattr(record, "instance", ""))
            if isinstance(record, NIC):
                for address_id in self.ids(Address, record.account, record.region):
                    if getattr(self.get(address_id), "nic", "") == record_id:
                        self.update(address_id, nic="")

    def parts_of(self, instance_id):
        """The volumes and NICs that are attached to an instance."""
        parts = filter(None, map(self._records.get, self._parts[instance_id]))
        return [part for part in parts if part.instance == instance_id]

    def ids(self, kind, account, region):
        """In the order of their creation, those of removed records included."""
        return self._listed[kind, account, region]

    def rendered(self, record_id):
        return self._rendered[record_id]

    def _put(self, record):
        with self.lock:
            before = self._records.get(record.id)
            if before is None:
                self._listed[type(record), record.account, record.region].append(record.id)
            self._records[record.id] = record
            if isinstance(record, Instance):
                self._render_instance(record.id)
            elif isinstance(record, Part):
                self._rendered[record.id] = record.render()
            elif isinstance(record, Address):
                self._rendered[record.id] = ec2_xml.address(record)
            elif isinstance(record, Volume | NIC):
                self._rendered[record.id] = (ec2_xml.nic if isinstance(record, NIC) else ec2_xml.volume)(
                    record
                )
                if record.instance:
                    self._parts[record.instance][record.id] = None
                self._render_instance(record.instance)
                self._render_instance(before and before.instance)
        return record

    def _render_instance(self, instance_id):
        if instance := self._records.get(instance_id):
            self._rendered[instance_id] = ec2_xml.reservation(instance, self.parts_of(instance_id))


def _ip(first, number):
    return f"{first}.{number >> 16}.{number >> 8 & 255}.{number & 255}"
