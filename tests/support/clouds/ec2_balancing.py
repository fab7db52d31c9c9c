"""The emulator's Elastic Load Balancing API, classic and v2. Each method serves the action of its name."""

from xml.sax.saxutils import escape

from tests.support.clouds.ec2_actions import Actions, ApiError
from tests.support.clouds.ec2_resources import NIC, LoadBalancer, TargetGroup
from tests.support.clouds.ec2_xml import flag, query_reply, timestamp

CLASSIC_VERSION = "2012-06-01"


def _members(name, items):
    return f"<{name}>{''.join(f'<member>{item}</member>' for item in items)}</{name}>"


class _BalancingActions(Actions):
    def _reply(self, content=""):
        return query_reply(self.form["Action"], content)

    def _page(self, name, records, render):
        start = int(self.form.get("Marker", 0))
        end = start + min(int(self.form.get("PageSize", 400)), self.cloud.page_size)
        marker = f"<NextMarker>{end}</NextMarker>" if end < len(records) else ""
        return self._reply(_members(name, map(render, records[start:end])) + marker)

    def _tags(self, id_name, records):
        if not 1 <= len(records) <= 20:
            raise ApiError("ValidationError", "Between 1 and 20 resources can be described at a time")

        def render(name, record):
            pairs = record.tags.items()
            tags = (f"<Key>{escape(key)}</Key><Value>{escape(value)}</Value>" for key, value in pairs)
            return f"<{id_name}>{name}</{id_name}>{_members('Tags', tags)}"

        return self._reply(_members("TagDescriptions", (render(*each) for each in records.items())))

    def _retag(self, records, removed=()):
        added = dict(
            zip(self.numbered("Tags.member.{}.Key"), self.numbered("Tags.member.{}.Value"), strict=False)
        )
        for record in records:
            kept = {key: value for key, value in record.tags.items() if key not in removed}
            self.cloud.update(record.id, tags=kept | added)
        return self._reply()

    def _delete(self, balancer):
        for nic in self.local(NIC):
            if nic.description == balancer.nic_description:
                self.cloud.forget(nic.id)
        self.cloud.forget(balancer.id)


class ClassicActions(_BalancingActions):
    def describe_load_balancers(self):
        def render(balancer):
            instances = (f"<InstanceId>{each}</InstanceId>" for each in balancer.instances)
            return (
                f"<LoadBalancerName>{balancer.name}</LoadBalancerName><DNSName>{balancer.dns_name}</DNSName>"
                f"<VPCId>{balancer.vpc}</VPCId><CreatedTime>{timestamp(balancer.created)}</CreatedTime>"
                f"<Scheme>internet-facing</Scheme>{_members('Instances', instances)}"
            )

        found = self._named() or self._balancers()
        return self._page("LoadBalancerDescriptions", list(found.values()), render)

    def describe_tags(self):
        return self._tags("LoadBalancerName", self._named())

    def add_tags(self):
        return self._retag(self._named().values())

    def remove_tags(self):
        return self._retag(self._named().values(), self.numbered("Tags.member.{}.Key"))

    def delete_load_balancer(self):
        if balancer := self._balancers().get(self.form["LoadBalancerName"]):
            self._delete(balancer)
        return self._reply()

    def _balancers(self):
        return {each.name: each for each in self.local(LoadBalancer) if each.type == "classic"}

    def _named(self):
        balancers, names = self._balancers(), self.numbered("LoadBalancerNames.member.{}")
        if set(names) - set(balancers):
            raise ApiError("LoadBalancerNotFound", "There is no ACTIVE Load Balancer of that name")
        return {name: balancers[name] for name in names}


class V2Actions(_BalancingActions):
    def describe_load_balancers(self):
        def render(balancer):
            return (
                f"<LoadBalancerArn>{balancer.id}</LoadBalancerArn><DNSName>{balancer.dns_name}</DNSName>"
                f"<LoadBalancerName>{balancer.name}</LoadBalancerName><Type>{balancer.type}</Type>"
                f"<VpcId>{balancer.vpc}</VpcId><CreatedTime>{timestamp(balancer.created)}</CreatedTime>"
                "<Scheme>internet-facing</Scheme><State><Code>active</Code></State>"
            )

        found = list(map(self._find, self.numbered("LoadBalancerArns.member.{}")))
        found = found or [each for each in self.local(LoadBalancer) if each.type != "classic"]
        return self._page("LoadBalancers", found, render)

    def describe_tags(self):
        return self._tags(
            "ResourceArn", {arn: self._find(arn) for arn in self.numbered("ResourceArns.member.{}")}
        )

    def add_tags(self):
        return self._retag(map(self._find, self.numbered("ResourceArns.member.{}")))

    def remove_tags(self):
        return self._retag(
            map(self._find, self.numbered("ResourceArns.member.{}")), self.numbered("TagKeys.member.{}")
        )

    def describe_load_balancer_attributes(self):
        value = flag(self._find(self.form["LoadBalancerArn"]).deletion_protection)
        attribute = f"<Key>deletion_protection.enabled</Key><Value>{value}</Value>"
        return self._reply(_members("Attributes", [attribute]))

    def describe_target_groups(self):
        def render(group):
            return (
                f"<TargetGroupArn>{group.id}</TargetGroupArn><TargetType>{group.type}</TargetType>"
                f"<VpcId>{group.vpc}</VpcId>{_members('LoadBalancerArns', filter(None, [group.balancer]))}"
            )

        groups = list(map(self._find, self.numbered("TargetGroupArns.member.{}"))) or self.local(TargetGroup)
        if "LoadBalancerArn" in self.form:
            balancer = self._find(self.form["LoadBalancerArn"])
            groups = [group for group in groups if group.balancer == balancer.id]
        return self._page("TargetGroups", groups, render)

    def describe_target_health(self):
        group = self._find(self.form["TargetGroupArn"])

        def render(target, health):
            instance = self.cloud.get(target) if group.type == "instance" else None
            if instance and instance.state not in ("pending", "running"):
                health = "unused"  # with the reason Target.InvalidState
            # The emulator's VPCs are in 10.0.0.0/8. A target outside the VPC has the zone `all`.
            zone = group.zone if target.startswith("10.") else "all"
            zone = f"<AvailabilityZone>{zone}</AvailabilityZone>" if group.type == "ip" else ""
            return (
                f"<Target><Id>{target}</Id><Port>443</Port>{zone}</Target>"
                f"<TargetHealth><State>{health}</State></TargetHealth>"
            )

        targets = (render(*each) for each in group.targets.items())
        return self._reply(_members("TargetHealthDescriptions", targets))

    def delete_load_balancer(self):
        if balancer := self.cloud.get(self.form["LoadBalancerArn"]):
            if balancer.deletion_protection:
                raise ApiError("OperationNotPermitted", "Deletion protection is enabled")
            for group in self.local(TargetGroup):
                if group.balancer == balancer.id:
                    self.cloud.update(group.id, balancer="")
            self._delete(balancer)
        return self._reply()

    def delete_target_group(self):
        if group := self.cloud.get(self.form["TargetGroupArn"]):
            if group.balancer:
                raise ApiError("ResourceInUse", "The target group is in use by a listener or a rule")
            self.cloud.forget(group.id)
        return self._reply()

    def _find(self, arn):
        record = self.cloud.get(arn)
        if record is None or (record.account, record.region) != (self.account, self.region):
            raise ApiError("TargetGroupNotFound" if ":targetgroup/" in arn else "LoadBalancerNotFound")
        return record
