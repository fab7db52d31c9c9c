"""EC2, STS, Elastic Load Balancing and the Price List on loopback, for the scale and faults that moto lacks.

    with EC2() as ec2:
        vm = ec2.add_instance("worker-1", gardener_tags("shoot"))
        ...  # run with the environment `ec2.env` and a Secret that holds `ec2.secret`
        assert ec2.terminated == [vm.id]

An audit runs with the environment `ec2.ambient_env`. `Store` has the methods that add and change resources.
Signatures are checked, and a request sees only the account of its key and the region it was signed for.
"""

import hashlib
import hmac
import re
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tests.support.clouds import ec2_prices
from tests.support.clouds.ec2_actions import ApiError, EC2Actions
from tests.support.clouds.ec2_balancing import CLASSIC_VERSION, ClassicActions, V2Actions
from tests.support.clouds.ec2_resources import ACCOUNT, REGION, Instance
from tests.support.clouds.ec2_store import Store
from tests.support.clouds.ec2_xml import ec2_error, query_reply, sts_error, sts_reply
from tests.support.clouds.server import Server

__all__ = ["ACCOUNT", "EC2", "REGION", "REGIONS", "Instance", "action", "cluster_api_tags", "gardener_tags"]

REGIONS = (
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-south-1", "ap-southeast-1", "ap-southeast-2"),
    *("ca-central-1", "eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3", "sa-east-1"),
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2"),
)
"""The 17 regions that a new account has enabled."""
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
    return lambda request: _action_of(request) == name


def _action_of(request):
    return request.form.get("Action") or request.headers.get("X-Amz-Target", "").rpartition(".")[2]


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


class EC2(Server, Store):
    """Its settings may be changed while it runs.

    page_size        the most items on a page, whatever the request asks for
    empty_pages      put an empty page with a token before each page of an EC2 listing
    latency          seconds that each request takes
    delete_delay     further seconds that each TerminateInstances takes
    state_on_delete  "shutting-down" leaves instances in that state until `update` moves them on
    state_on_stop    "stopping" does the same for a stop
    state_on_start   "pending" does the same for a start
    ignore_filters   list everything, as a careless stand-in for EC2 would
    regions          what DescribeRegions answers
    denied           actions that no key may take, such as "ModifyInstanceAttribute"
    denied_regions   regions in which no key may do anything, as under a service control policy
    products         the price list
    """

    def __init__(self, *, page_size=1000, delete_delay=0.0, latency=0.0, regions=REGIONS, **server_options):
        Server.__init__(self, **server_options)
        Store.__init__(self)
        self.page_size = page_size
        self.empty_pages = False
        self.latency = latency
        self.delete_delay = delete_delay
        self.state_on_delete = "terminated"
        self.state_on_stop = "stopped"
        self.state_on_start = "running"
        self.ignore_filters = False
        self.regions = list(regions)
        self.denied = set()
        self.denied_regions = set()
        self.products = list(ec2_prices.standard_products())
        self.terminated = []
        """The IDs of the instances that the API terminated, in order."""
        self._keys = {}
        self._roles = {}
        self.key = self.add_key()

    @property
    def env(self):
        return {"AWS_ENDPOINT_URL": self.url}

    @property
    def ambient_env(self):
        """`env`, and credentials for the SDK's default chain."""
        keys = {"AWS_ACCESS_KEY_ID": self.key.id, "AWS_SECRET_ACCESS_KEY": self.key.secret}
        return self.env | keys | {"AWS_EC2_METADATA_DISABLED": "true"}

    @property
    def secret(self):
        return self.key.secret_data

    def add_key(self, account=ACCOUNT, *, denied=(), **fields):
        """An access key of this account, which may do all but the `denied` actions."""
        number = next(self.numbers)
        key = Key(f"TESTKEY{number:013}", f"test/secret+{number:028}", account, frozenset(denied), **fields)
        self._keys[key.id] = key
        return key

    def add_role(self, name, *, trusts, account=ACCOUNT, external_id=None):
        """The ARN of a new role that trusts one access key ID, role ARN or web identity token."""
        arn = f"arn:aws:iam::{account}:role/{name}"
        self._roles[arn] = _Role(trusts, external_id)
        return arn

    def calls(self, name):
        return list(filter(action(name), list(self.requests)))

    def call_counts(self):
        """How often each action was requested."""
        return Counter(map(_action_of, list(self.requests)))

    @property
    def writes(self):
        """The names of the requested actions that change something, in order."""
        names = map(_action_of, list(self.requests))
        return [name for name in names if not name.startswith(("Describe", "Get", "Assume"))]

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
        name = _action_of(request)
        time.sleep(self.latency + (self.delete_delay if name == "TerminateInstances" else 0))
        if name == "AssumeRoleWithWebIdentity":
            return self._assume(request.form, {request.form.get("WebIdentityToken")})
        scope = re.search(r"/([\w-]+)/(\w+)/aws4_request", request.headers.get("Authorization", ""))
        region, service = scope.groups() if scope else ("", "ec2")
        try:
            return self._serve(request, name, service, region)
        except ApiError as error:
            render = {"ec2": ec2_error, "pricing": ec2_prices.json_error}.get(service, sts_error)
            return render(error.status, error.code, error.message)

    def _serve(self, request, name, service, region):
        key = self._authenticate(request)
        if not key and service == "ec2":
            raise ApiError("AuthFailure", "The access credentials could not be validated.", 401)
        if not key:
            raise ApiError("InvalidClientTokenId", "The security token is invalid.", 403)
        if name == "AssumeRole":
            return self._assume(request.form, {key.id, key.principal})
        if name == "GetCallerIdentity":
            arn = f"arn:aws:iam::{key.account}:user/test"
            return query_reply(name, f"<Arn>{arn}</Arn><UserId>TEST</UserId><Account>{key.account}</Account>")
        if name in key.denied or name in self.denied or region in self.denied_regions:
            code = {"ec2": "UnauthorizedOperation", "pricing": "AccessDeniedException"}.get(service)
            raise ApiError(code or "AccessDenied", f"{key.id} may not perform {service}:{name}.", 403)
        if name == "GetProducts":
            return ec2_prices.get_products(self, request, region)
        balancing = ClassicActions if request.form.get("Version") == CLASSIC_VERSION else V2Actions
        actions = (EC2Actions if service == "ec2" else balancing)(self, request.form, key.account, region)
        serve = getattr(actions, re.sub(r"\B[A-Z]", r"_\g<0>", name).lower(), None)
        if serve is None:
            raise ApiError("InvalidAction", f"The action {name} is not valid for this web service.")
        with self.lock:
            return serve()

    def _authenticate(self, request):
        match = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
        key = match and self._keys.get(match[1])
        if not key or request.headers.get("X-Amz-Security-Token", "") != key.token:
            return None
        _, scope, names, signature = match.groups()
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join([request.method, request.path, "", headers, names, _sha256(request.body)])
        text = "\n".join(
            ["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, _sha256(canonical.encode())]
        )
        digest = f"AWS4{key.secret}".encode()
        for part in [*scope.split("/"), text]:
            digest = hmac.digest(digest, part.encode(), "sha256")
        return key if digest.hex() == signature else None

    def _assume(self, form, callers):
        arn = form["RoleArn"]
        role = self._roles.get(arn)
        if not role or role.trusts not in callers or role.external_id not in (None, form.get("ExternalId")):
            return sts_error(403, "AccessDenied", f"Not authorized to perform sts:{form['Action']} on {arn}")
        key = self.add_key(arn.split(":")[4], token=f"test-session-{next(self.numbers):020}", principal=arn)
        lifetime = timedelta(seconds=int(form.get("DurationSeconds", 3600)))
        return sts_reply(form["Action"], key, datetime.now(UTC) + lifetime)


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
