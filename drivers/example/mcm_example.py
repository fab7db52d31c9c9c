"""An mcm driver for a made-up cloud with a small JSON API."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import urllib3

from mcm import driver as mcm

ERRORS = {
    401: (mcm.PermissionDeniedError, "check the Secret's token"),
    409: (mcm.RefusedError, "unlock the server"),
    429: (mcm.ThrottledError, "run passes less often"),
}


@mcm.hookimpl
def mcm_driver(machine_class: mcm.MachineClass, secret: Mapping[str, bytes]) -> mcm.Driver | None:
    if machine_class.provider != "Example":
        return None
    tag = mcm.only_tag(machine_class.provider_spec.get("tags") or (), "cluster/")
    token = mcm.secret_text(secret, "token")
    if not re.fullmatch(r"[!-~]+", token):
        raise mcm.ConfigurationError("the Secret has no valid token; store it under the key token")
    # Never from the class: its author could then have the token sent anywhere.
    if not (endpoint := os.environ.get("MCM_EXAMPLE_ENDPOINT")):
        raise mcm.ConfigurationError("MCM_EXAMPLE_ENDPOINT is not set; set it to the API's URL")
    return ExampleDriver(endpoint, token, tag)


class ExampleDriver:
    def __init__(self, endpoint: str, token: str, tag: str) -> None:
        account = hashlib.sha256(token.encode()).hexdigest()[:12]
        self.scope = f"example:{account} {tag}"
        self.location = mcm.Location(account=account, cluster=tag.removeprefix("cluster/"), tags=(tag,))
        self._endpoint = endpoint
        self._tag = tag
        headers = {"Authorization": f"Bearer {token}"}
        self._http = urllib3.PoolManager(headers=headers, timeout=20, retries=False, maxsize=16)

    def vm_id(self, provider_id: str) -> str | None:
        match = re.fullmatch(r"example:///?([0-9]+)", provider_id)
        return match[1] if match else None

    def list_vms(self) -> Iterator[mcm.VM]:
        return (_vm(server) for server in mcm.paginate(self.fetch_page) if self._tag in server["tags"])

    def delete_vm(self, vm: mcm.VM) -> None:
        path = f"/servers/{vm.uid}"
        if (server := self._call("GET", path)) is None:
            return
        # Someone may have adopted or protected the server since it was listed.
        mcm.check_last_look(vm, _vm(server) if self._tag in server["tags"] else None)
        mcm.confirm_deletion()
        self._call("DELETE", path)

    def fetch_page(self, token: str) -> tuple[list[Any], str | None]:
        if (page := self._call("GET", f"/servers?page={token}")) is None:
            raise mcm.UnavailableError("/servers was not found; check MCM_EXAMPLE_ENDPOINT")
        return page["servers"], page["next"] and f"{page['next']:d}"

    def _call(self, method: str, path: str) -> Any:
        """Return the JSON reply, or None for a 404."""
        try:
            with self._http.request(method, self._endpoint + path, preload_content=False) as reply:
                body = mcm.read_reply(iter(reply.read1, b""))
            if reply.status in (200, 404):
                return json.loads(body) if reply.status == 200 else None
            cause, status = f"HTTP {reply.status}", reply.status
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            cause, status = type(error).__name__, 0
        kind, fix = ERRORS.get(status, (mcm.UnavailableError, "check MCM_EXAMPLE_ENDPOINT"))
        raise kind(f"{method} {path} failed ({cause}); {fix}")


def _vm(server: Mapping[str, Any]) -> mcm.VM:
    return mcm.VM(
        provider_id=f"example:///{server['id']}",
        machine_name=server["name"],
        uid=str(server["id"]),
        node_names=(server["name"],),
        protected=mcm.KEEP_TAG in server["tags"],
    )
