"""Converts health checks and firewall rules between mcm's records and the SDK's messages."""

from __future__ import annotations

from google.cloud import compute_v1

from mcm.driver import FirewallRule, HealthCheck

_PROBERS = ("130.211.0.0/22", "35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22")


def read_check(found: compute_v1.HealthCheck, regional: bool) -> HealthCheck:
    http = found.http_health_check
    as_written = (
        found.type_ == "HTTP"
        and http.port_specification in ("", "USE_FIXED_PORT")
        and http.proxy_header in ("", "NONE")
        and not (http.host or http.response or http.port_name or found.source_regions)
    )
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
        altered=not as_written,
        link=found.self_link,
        original=found,
    )


def write_check(check: HealthCheck) -> compute_v1.HealthCheck:
    body = compute_v1.HealthCheck(
        name=check.name,
        description=check.description,
        type_="HTTP",
        http_health_check=compute_v1.HTTPHealthCheck(port=check.port, request_path=check.path),
        check_interval_sec=check.interval,
        timeout_sec=check.timeout,
        healthy_threshold=check.healthy_after,
        unhealthy_threshold=check.unhealthy_after,
    )
    if isinstance(check.original, compute_v1.HealthCheck) and "log_config" in check.original:
        body.log_config = check.original.log_config
    return body


def read_rule(found: compute_v1.Firewall, network: str, node_tag: str) -> FirewallRule:
    """An empty `network` is not compared."""
    port = 0
    match [(each.I_p_protocol, *each.ports) for each in found.allowed]:
        case [("tcp", only)] if only.isdecimal():
            port = int(only)
    as_written = (
        port != 0
        and found.direction == "INGRESS"
        and network in ("", network_of(found))
        and set(found.source_ranges) == set(_PROBERS)
        and set(found.target_tags) == {node_tag}
        and not (found.disabled or found.denied or found.destination_ranges or found.source_tags)
        and not (found.source_service_accounts or found.target_service_accounts)
    )
    return FirewallRule(
        name=found.name, description=found.description, port=port, altered=not as_written, original=found
    )


def write_rule(rule: FirewallRule, network_link: str, node_tag: str) -> compute_v1.Firewall:
    body = compute_v1.Firewall(
        name=rule.name,
        description=rule.description,
        network=network_link,
        direction="INGRESS",
        disabled=False,
        allowed=[compute_v1.Allowed(I_p_protocol="tcp", ports=[str(rule.port)])],
        source_ranges=list(_PROBERS),
        target_tags=[node_tag],
    )
    if isinstance(rule.original, compute_v1.Firewall):
        for name in ("priority", "log_config"):
            if name in rule.original:
                setattr(body, name, getattr(rule.original, name))
    return body


def network_of(rule: object) -> str:
    return rule.network.rpartition("/")[2] if isinstance(rule, compute_v1.Firewall) else ""
