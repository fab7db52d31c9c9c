"""Converts health checks and firewall rules between mcm's records and Compute Engine's documents."""

from typing import Any

import msgspec

from mcm.driver import FirewallRule, HealthCheck
from mcm_gcp.compute import names
from mcm_gcp.compute.documents import Document, Firewall

_PROBERS = ("130.211.0.0/22", "35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22")


class _Probe(msgspec.Struct, frozen=True, rename="camel"):
    port: int = 0
    request_path: str = ""
    port_specification: str = "USE_FIXED_PORT"
    proxy_header: str = "NONE"
    host: str = ""
    response: str = ""
    port_name: str = ""


class Check(Document, frozen=True):
    type: str = ""
    http_health_check: _Probe = _Probe()
    check_interval_sec: int = 0
    timeout_sec: int = 0
    healthy_threshold: int = 0
    unhealthy_threshold: int = 0
    source_regions: tuple[str, ...] = ()
    log_config: object = None


class _Ports(msgspec.Struct, frozen=True):
    protocol: str = msgspec.field(name="IPProtocol")
    ports: tuple[str, ...] = ()


class Rule(Firewall, frozen=True):
    direction: str = ""
    disabled: bool = False
    allowed: tuple[_Ports, ...] = ()
    denied: tuple[_Ports, ...] = ()
    source_ranges: tuple[str, ...] = ()
    destination_ranges: tuple[str, ...] = ()
    source_tags: tuple[str, ...] = ()
    source_service_accounts: tuple[str, ...] = ()
    target_service_accounts: tuple[str, ...] = ()
    priority: int = 1000
    log_config: object = None


def read_check(found: Check, regional: bool) -> HealthCheck:
    http = found.http_health_check
    as_written = found.type == "HTTP" and http == _Probe(http.port, http.request_path)
    return HealthCheck(
        name=found.name,
        description=found.description,
        regional=regional,
        port=http.port,
        path=http.request_path,
        interval=found.check_interval_sec,
        timeout=found.timeout_sec,
        healthy_after=found.healthy_threshold,
        unhealthy_after=found.unhealthy_threshold,
        altered=not as_written or bool(found.source_regions),
        link=found.self_link,
        original=found,
    )


def write_check(check: HealthCheck) -> dict[str, Any]:
    return _common_fields(check) | {
        "type": "HTTP",
        "httpHealthCheck": {"port": check.port, "requestPath": check.path},
        "checkIntervalSec": check.interval,
        "timeoutSec": check.timeout,
        "healthyThreshold": check.healthy_after,
        "unhealthyThreshold": check.unhealthy_after,
    }


def read_rule(found: Rule, network: str, node_tag: str) -> FirewallRule:
    """An empty `network` is not compared."""
    port = 0
    match found.allowed:
        case [_Ports("tcp", [only])] if only.isdecimal():
            port = int(only)
    as_written = (
        port != 0
        and found.direction == "INGRESS"
        and network in ("", names.last_part(found.network))
        and set(found.source_ranges) == set(_PROBERS)
        and set(found.target_tags) == {node_tag}
        and not (found.disabled or found.denied or found.destination_ranges or found.source_tags)
        and not (found.source_service_accounts or found.target_service_accounts)
    )
    return FirewallRule(
        name=found.name, description=found.description, port=port, altered=not as_written, original=found
    )


def write_rule(rule: FirewallRule, network_link: str, node_tag: str) -> dict[str, Any]:
    priority = {"priority": rule.original.priority} if isinstance(rule.original, Rule) else {}
    return _common_fields(rule) | {
        "network": network_link,
        "direction": "INGRESS",
        "disabled": False,
        "allowed": [_Ports("tcp", (str(rule.port),))],
        "sourceRanges": _PROBERS,
        "targetTags": [node_tag],
        **priority,
    }


def _common_fields(resource: HealthCheck | FirewallRule) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": resource.name, "description": resource.description}
    if isinstance(resource.original, Check | Rule) and resource.original.log_config:
        fields["logConfig"] = resource.original.log_config
    return fields
