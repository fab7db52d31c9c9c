"""EC2 and STS on loopback, for the scale and the faults that moto lacks.

    with EC2() as ec2:
        vm = ec2.add_instance("worker-1", gardener_tags("shoot"))
        ...  # run with the environment `ec2.env` and a Secret that holds `ec2.secret`
        assert ec2.terminated == [vm.id]

Signatures are checked, and a request sees only the account of its key and the region it was signed for.
"""

import hashlib
import hmac
import itertools
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from tests.clouds import ec2_xml
from tests.clouds.ec2_xml import ec2_error, ec2_reply, sts_error, sts_reply
from tests.clouds.server import Server

ACCOUNT = "111111111111"
REGION = "eu-west-1"
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
)


def gardener_tags(cluster, role="node"):
    return {f"kubernetes.io/cluster/{cluster}": "1", f"kubernetes.io/role/{role}": "1"}


def cluster_api_tags(cluster, machine, role="node"):
    """`machine` is NAMESPACE/NAME, or None for a bastion or a MachinePool's member."""
    return {
        f"sigs.k8s.io/cluster-api-provider-aws/cluster/{cluster}": "owned",
        "sigs.k8s.io/cluster-api-provider-aws/role": role,
        f"kubernetes.io/cluster/{cluster}": "owned",
    } | ({"MachineName": machine} if machine else {})


def action(name):
    """For the `when` of a fault."""
    return lambda request: request.form.get("Action") == name


@dataclass(frozen=True, slots=True, kw_only=True)
class Instance:
    id: str
    tags: dict
    private_ip: str
    state: str = "running"
    account: str = ACCOUNT
    region: str = REGION
    type: str = "m5.large"
    created: datetime = datetime(2024, 5, 1, 12, tzinfo=UTC)
    started: datetime | None = None
    """The latest start, if it was ever stopped."""
    termination_protection: bool = False
    operator: str = ""
    """The AWS service that manages it."""

    @property
    def name(self):
        return self.tags.get("Name", "")

    @property
    def zone(self):
        return f"{self.region}a"

    @property
    def private_dns_name(self):
        return f"ip-{self.private_ip.replace('.', '-')}.{self.region}.compute.internal"

    @property
    def provider_id(self):
        """As on a Gardener Machine."""
        return f"aws:///{self.region}/{self.id}"

    @property
    def node_provider_id(self):
        """As on a Node or a Cluster API Machine."""
        return f"aws:///{self.zone}/{self.id}"


@dataclass(frozen=True)
class Key:
    id: str
    secret: str
    account: str
    denied: frozenset = frozenset()
    token: str = ""
    principal: str = ""
    """The role it was issued for."""

    @property
    def secret_data(self):
        """A Gardener Secret's stringData."""
        return {"accessKeyID": self.id, "secretAccessKey": self.secret}


@dataclass(frozen=True)
class _Role:
    trusts: str
    external_id: str | None


@dataclass
class _Place:
    instances: list = field(default_factory=list)
    rendered: list = field(default_factory=list)


class EC2(Server):
    """Its settings may be changed while it runs.

    page_size        the most instances on a page, whatever MaxResults asks for
    empty_pages      put an empty page with a token before each page
    delete_delay     seconds that each TerminateInstances takes
    state_on_delete  "shutting-down" leaves instances there until `update` moves them on
    ignore_filters   list everything, as a careless stand-in for EC2 would
    """

    def __init__(self, *, page_size=1000, delete_delay=0.0, **server_options):
        super().__init__(**server_options)
        self.page_size = page_size
        self.empty_pages = False
        self.delete_delay = delete_delay
        self.state_on_delete = "terminated"
        self.ignore_filters = False
        self.terminated = []
        """The IDs of the instances that the API terminated, in order."""
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._places = defaultdict(_Place)
        self._index = {}
        self._keys = {}
        self._roles = {}
        self.key = self.add_key()

    @property
    def env(self):
        return {"AWS_ENDPOINT_URL": self.url}

    @property
    def secret(self):
        return self.key.secret_data

    def add_key(self, account=ACCOUNT, *, denied=(), **fields):
        """An access key of this account, which may do all but the `denied` actions."""
        number = next(self._numbers)
        key = Key(f"TESTKEY{number:013}", f"test/secret+{number:028}", account, frozenset(denied), **fields)
        self._keys[key.id] = key
        return key

    def add_role(self, name, *, trusts, account=ACCOUNT, external_id=None):
        """The ARN of a new role that trusts one access key ID, role ARN or web identity token."""
        arn = f"arn:aws:iam::{account}:role/{name}"
        self._roles[arn] = _Role(trusts, external_id)
        return arn

    def add_instance(self, name, tags, **fields):
        """`name` is its Name tag (None: it has none); `fields` are those of Instance."""
        number = next(self._numbers)
        fields.setdefault("id", f"i-0{number:016x}")
        fields.setdefault("private_ip", f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}")
        instance = Instance(tags=dict(tags) | ({} if name is None else {"Name": name}), **fields)
        with self._lock:
            place = self._places[instance.account, instance.region]
            self._index[instance.id] = place, len(place.instances)
            place.instances.append(instance)
            place.rendered.append(ec2_xml.reservation(instance))
        return instance

    def instance(self, instance_id):
        place, position = self._index[instance_id]
        return place.instances[position]

    def update(self, instance_id, **changes):
        with self._lock:
            place, position = self._index[instance_id]
            instance = place.instances[position] = replace(place.instances[position], **changes)
            place.rendered[position] = ec2_xml.reservation(instance)
        return instance

    def forget(self, instance_id):
        """What EC2 does with an instance about an hour after its termination."""
        with self._lock:
            place, position = self._index.pop(instance_id)
            place.instances[position] = None

    def alive(self):
        """The instances of all accounts that are neither terminated nor shutting down."""
        with self._lock:
            instances = map(self.instance, self._index)
            return [each for each in instances if each.state not in ("shutting-down", "terminated")]

    def calls(self, name):
        return list(filter(action(name), list(self.requests)))

    @property
    def listings(self):
        """How many listings began: neither later pages nor look-ups by ID count."""
        return sum(
            not {"NextToken", "InstanceId.1"} & set(call.form) for call in self.calls("DescribeInstances")
        )

    def throttle(self, *, retry_after=None, **fault_options):
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        return self.fail(
            ec2_error(503, "RequestLimitExceeded", "Request limit exceeded.", headers), **fault_options
        )

    def handle(self, request):
        form = request.form
        name = form.get("Action")
        if name == "AssumeRoleWithWebIdentity":
            return self._assume(form, {form.get("WebIdentityToken")})
        key, region = self._authenticate(request)
        if name == "AssumeRole":
            if not key:
                return sts_error(403, "InvalidClientTokenId", "The security token is invalid.")
            return self._assume(form, {key.id, key.principal})
        if not key:
            return ec2_error(401, "AuthFailure", "The access credentials could not be validated.")
        if name in key.denied:
            return ec2_error(403, "UnauthorizedOperation", f"{key.id} may not perform ec2:{name}.")
        with self._lock:
            place = self._places[key.account, region]
        if name == "DescribeInstances":
            return self._describe(form, place)
        if name == "TerminateInstances":
            time.sleep(self.delete_delay)
            return self._terminate(form, place)
        return ec2_error(400, "InvalidAction", f"The action {name} is not valid for this web service.")

    def _authenticate(self, request):
        match = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
        key = match and self._keys.get(match[1])
        if not key or request.headers.get("X-Amz-Security-Token", "") != key.token:
            return None, None
        _, scope, names, signature = match.groups()
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join([request.method, request.path, "", headers, names, _sha256(request.body)])
        text = "\n".join(
            ["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, _sha256(canonical.encode())]
        )
        digest = f"AWS4{key.secret}".encode()
        for part in [*scope.split("/"), text]:
            digest = hmac.digest(digest, part.encode(), "sha256")
        return (key, scope.split("/")[1]) if digest.hex() == signature else (None, None)

    def _assume(self, form, callers):
        arn = form["RoleArn"]
        role = self._roles.get(arn)
        if not role or role.trusts not in callers or role.external_id not in (None, form.get("ExternalId")):
            return sts_error(403, "AccessDenied", f"Not authorized to perform sts:{form['Action']} on {arn}")
        key = self.add_key(arn.split(":")[4], token=f"test-session-{next(self._numbers):020}", principal=arn)
        lifetime = timedelta(seconds=int(form.get("DurationSeconds", 3600)))
        return sts_reply(form["Action"], key, datetime.now(UTC) + lifetime)

    def _positions(self, ids, place):
        """Where these instances are, or the error with which one bad ID fails them all."""
        for instance_id in ids:
            if not re.fullmatch(r"i-([0-9a-f]{8}|[0-9a-f]{17})", instance_id):
                return [], ec2_error(400, "InvalidInstanceID.Malformed", f'Invalid id: "{instance_id}"')
            if self._index.get(instance_id, [None])[0] is not place:
                message = f"The instance ID '{instance_id}' does not exist"
                return [], ec2_error(400, "InvalidInstanceID.NotFound", message)
        return [self._index[instance_id][1] for instance_id in ids], None

    def _describe(self, form, place):
        ids = _numbered(form, "InstanceId.{}")
        if ids and "MaxResults" in form:
            return ec2_error(
                400, "InvalidParameterCombination", "instancesSet cannot be used with maxResults"
            )
        if not 5 <= int(form.get("MaxResults", 5)) <= 1000:
            return ec2_error(400, "InvalidParameterValue", "maxResults must be between 5 and 1000")
        token = re.fullmatch(r"(page|rest)-(\d+)", form.get("NextToken", "page-0"))
        if not token:
            return ec2_error(400, "InvalidPaginationToken", "The token is not valid")
        filters = [
            _filter(name, _numbered(form, f"Filter.{number}.Value.{{}}"))
            for number, name in enumerate(_numbered(form, "Filter.{}.Name"), 1)
        ]
        if None in filters:
            return ec2_error(400, "InvalidParameterValue", "The filter is invalid")
        if self.empty_pages and not ids and token[1] == "page":
            return _page([], f"rest-{token[2]}")

        limit = min(int(form["MaxResults"]), self.page_size) if "MaxResults" in form else None
        with self._lock:
            positions, error = self._positions(ids, place)
            if error:
                return error
            items = []
            for position in positions or range(int(token[2]), len(place.instances)):
                if len(items) == limit:
                    return _page(items, f"page-{position}")
                instance = place.instances[position]
                if instance and (self.ignore_filters or all(matches(instance) for matches in filters)):
                    items.append(place.rendered[position])
        return _page(items, None)

    def _terminate(self, form, place):
        with self._lock:
            positions, error = self._positions(_numbered(form, "InstanceId.{}"), place)
            if error:
                return error
            instances = [place.instances[position] for position in positions]
            for instance in instances:
                if instance.termination_protection or instance.operator:
                    message = f"The instance '{instance.id}' may not be terminated."
                    return ec2_error(400, "OperationNotPermitted", message)
            items = ""
            for instance in instances:
                if instance.state not in ("shutting-down", "terminated"):
                    self.update(instance.id, state=self.state_on_delete)
                    self.terminated.append(instance.id)
                current = "terminated" if instance.state == "terminated" else "shutting-down"
                items += (
                    f"<item><instanceId>{instance.id}</instanceId>"
                    f"<currentState>{ec2_xml.state(current)}</currentState>"
                    f"<previousState>{ec2_xml.state(instance.state)}</previousState></item>"
                )
        return ec2_reply("TerminateInstances", f"<instancesSet>{items}</instancesSet>".encode())


def _page(items, token):
    tail = f"</reservationSet><nextToken>{token}</nextToken>" if token else "</reservationSet>"
    return ec2_reply("DescribeInstances", b"<reservationSet>", *items, tail.encode())


def _filter(name, values):
    """An instance passes a filter if any of its values fits, where * and ? are wildcards."""
    wildcards = {"*": ".*", "?": "."}
    patterns = (
        "".join(wildcards.get(part) or re.escape(part[-1]) for part in re.findall(r"(?s)\\?.", value))
        for value in values
    )
    fits = re.compile("|".join(patterns), re.DOTALL).fullmatch
    if name.startswith("tag:"):
        key = name.removeprefix("tag:")
        return lambda instance: key in instance.tags and fits(instance.tags[key])
    return {
        "tag-key": lambda instance: any(map(fits, instance.tags)),
        "instance-id": lambda instance: fits(instance.id),
        "instance-state-name": lambda instance: fits(instance.state),
    }.get(name)


def _numbered(form, pattern):
    keys = itertools.takewhile(form.__contains__, map(pattern.format, itertools.count(1)))
    return [form[key] for key in keys]


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
