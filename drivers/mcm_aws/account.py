"""One AWS account as a person's own login reaches it: its identity, its regions and a connection to each."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Set

from mcm.driver import ConfigurationError
from mcm_aws import prices, sdk
from mcm_aws.balancers import LoadBalancers
from mcm_aws.credentials import Credentials
from mcm_aws.ec2 import EC2
from mcm_aws.errors import UnreadableReplyError
from mcm_aws.failures import translate_errors, with_retries
from mcm_aws.identities import Ambient, Identity
from mcm_aws.regions import check_region
from mcm_aws.resources import Place


class Account:
    """Thread-safe. Connections are reused, because building clients would otherwise dominate an audit."""

    def __init__(self, identity: Identity, home: str) -> None:
        profile = identity.profile if isinstance(identity, Ambient) else ""
        with translate_errors(
            f"loading the profile {profile}" if profile else "loading the AWS configuration"
        ):
            configured = home or sdk.configured_region(profile)
        # Any region of the account's partition can name the account and list its regions.
        self._home = check_region(configured or "us-east-1", "the configured default region")
        self._credentials = Credentials(identity, self._home)
        self._connections: dict[str, EC2] = {}
        self._connections_lock = threading.Lock()
        self._identity: tuple[str, str] | None = None
        self._identity_lock = threading.Lock()

    def connect(self, region: str) -> EC2:
        with self._connections_lock:
            if region not in self._connections:
                # A denied region is common in an audit, and loading credentials again can prompt for MFA.
                self._connections[region] = EC2(region, self._credentials, renew_when_denied=False)
            return self._connections[region]

    def identify(self) -> tuple[str, str]:
        """The partition, such as `aws`, and the account's number."""

        def ask() -> tuple[str, str]:
            with self.connect(self._home) as aws, aws.calling("sts", "sts:GetCallerIdentity") as sts:
                caller = sts.get_caller_identity()
                return caller["Arn"].split(":")[1], caller["Account"]

        with self._identity_lock:
            self._identity = self._identity or with_retries(ask)
            return self._identity

    def place(self, region: str) -> Place:
        return Place(*self.identify(), region)

    def list_regions(self) -> list[str]:
        with self.connect(self._home) as aws, aws.translating("ec2:DescribeRegions"):
            found = aws.list_parsed("ec2", "DescribeRegions", "Regions")
            names = sorted(each["RegionName"] for each in found if each.get("OptInStatus") != "not-opted-in")
            if not names:
                raise UnreadableReplyError("it names no region")
            return names

    def load_balancers(self, region: str, *, retry: bool) -> LoadBalancers:
        return LoadBalancers(self.connect(region), self.place(region), retry=retry)

    def list_prices(self, kind: str, region: str, items: Set[str]) -> Mapping[str, float]:
        if (partition := self.identify()[0]) != "aws":
            raise ConfigurationError(
                f"credentials of the partition {partition} cannot read prices in USD; pass --prices=FILE"
            )
        with self.connect(prices.API_REGION) as api:
            return prices.list_prices(api, kind, region, items)
