"""EC2 and the other AWS services that mcm calls, on loopback, for the scale and faults that moto lacks.

    with EC2() as ec2:
        vm = ec2.add_instance("worker-1", gardener_tags("shoot"))
        ...  # run with the environment `ec2.env` and a Secret that holds `ec2.secret`
        assert ec2.terminated == [vm.id]

An audit runs with the environment `ec2.ambient_env`. `Store` has the methods that add and change resources.
Signatures are checked, and a request sees only the account of its key and the region it was signed for.
"""

import hashlib
import hmac
import json
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

from tests.support.clouds import ec2_prices
from tests.support.clouds.ec2_actions import ApiError
from tests.support.clouds.ec2_balancing import CLASSIC_VERSION, ClassicActions, V2Actions
from tests.support.clouds.ec2_network_actions import NetworkActions
from tests.support.clouds.ec2_resources import ACCOUNT, REGION, Instance
from tests.support.clouds.ec2_store import Store
from tests.support.clouds.ec2_xml import ec2_error, query_reply, sts_error, sts_reply
from tests.support.clouds.server import Reply, Server

__all__ = ["ACCOUNT", "EC2", "REGION", "REGIONS", "Instance", "action", "cluster_api_tags", "gardener_tags"]

REGIONS = (
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-south-1", "ap-southeast-1", "ap-southeast-2"),
    *("ca-central-1", "eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3", "sa-east-1"),
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2"),
)
"""The 17 regions that a new account has enabled."""
_JSON_SERVICES = ("pricing", "eks", "organizations")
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
    return lambda request: action_of(request) == name


def action_of(request):
    if request.path == "/clusters":
        return "ListClusters"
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
    hides_managed    list what an AWS service manages only on request
    eks_clusters     the names that EKS has, in a list for each account and region: `[ACCOUNT, REGION]`
    organisation     the state of each account that ACCOUNT manages, by its number, such as "ACTIVE"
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
        self.hides_managed = True
        self.eks_clusters = defaultdict(list)
        self.organisation = {}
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

    def add_member(self, number, role_name):
        """Add an account to the organisation, with a role that `key` may assume."""
        self.organisation[number] = "ACTIVE"
        self.add_role(role_name, trusts=self.key.id, account=number)

    def calls(self, name):
        return list(filter(action(name), list(self.requests)))

    def call_counts(self):
        """How often each action was requested."""
        return Counter(map(action_of, list(self.requests)))

    @property
    def writes(self):
        """The names of the requested actions that change something, in order."""
        names = map(action_of, list(self.requests))
        return [name for name in names if not name.startswith(("Describe", "Get", "Assume", "List"))]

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
        name = action_of(request)
        time.sleep(self.latency + (self.delete_delay if name == "TerminateInstances" else 0))
        if name == "AssumeRoleWithWebIdentity":
            return self._assume(request.form, {request.form.get("WebIdentityToken")})
        scope = re.search(r"/([\w-]+)/(\w+)/aws4_request", request.headers.get("Authorization", ""))
        region, service = scope.groups() if scope else ("", "ec2")
        try:
            return self._serve(request, name, service, region)
        except ApiError as error:
            render = ec2_prices.json_error if service in _JSON_SERVICES else sts_error
            render = ec2_error if service == "ec2" else render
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
            code = "AccessDeniedException" if service in _JSON_SERVICES else "AccessDenied"
            code = "UnauthorizedOperation" if service == "ec2" else code
            raise ApiError(code, f"{key.id} may not perform {service}:{name}.", 403)
        if name == "GetProducts":
            return ec2_prices.get_products(self, request, region)
        if name == "ListClusters":
            return self._json_page(
                "clusters", self.eks_clusters[key.account, region], "nextToken", request.query
            )
        if name == "ListAccounts":
            if not self.organisation:
                raise ApiError("AWSOrganizationsNotInUseException")
            if key.account != ACCOUNT:
                raise ApiError("AccessDeniedException")
            accounts = [{"Id": number, "State": state} for number, state in self.organisation.items()]
            return self._json_page("Accounts", accounts, "NextToken", json.loads(request.body))
        balancing = ClassicActions if request.form.get("Version") == CLASSIC_VERSION else V2Actions
        actions = (NetworkActions if service == "ec2" else balancing)(self, request.form, key.account, region)
        serve = getattr(actions, re.sub(r"\B[A-Z]", r"_\g<0>", name).lower(), None)
        if serve is None:
            raise ApiError("InvalidAction", f"The action {name} is not valid for this web service.")
        with self.lock:
            return serve()

    def _json_page(self, name, items, token_name, arguments):
        start = int(arguments.get(token_name, 0))
        end = start + min(self.page_size, 20)
        return Reply(
            200, json.dumps({name: items[start:end]} | ({token_name: str(end)} if end < len(items) else {}))
        )

    def _authenticate(self, request):
        match = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
        key = match and self._keys.get(match[1])
        if not key or request.headers.get("X-Amz-Security-Token", "") != key.token:
            return None
        _, scope, names, signature = match.groups()
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
        query = urlencode(sorted(request.query.items()), quote_via=quote)
        canonical = "\n".join([request.method, request.path, query, headers, names, _sha256(request.body)])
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
