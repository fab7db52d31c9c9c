"""One request to an API server: its path, and what each refusal of it means to an operator."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec

from mcm.kube import api
from mcm.kube.api import Resource, Wire
from mcm.kube.resources import APPLY_CRDS, OURS


class Status(Wire, frozen=True):
    code: int = 0
    message: str = ""
    details: dict[str, Any] = {}  # noqa: RUF012


def read_status(code: int, body: bytes) -> Status:
    try:
        status = msgspec.json.decode(body, type=Status)
    except msgspec.DecodeError:
        status = Status()
    return msgspec.structs.replace(status, code=code)


class Unauthorized(api.Forbidden):
    """The server rejected the credentials (401)."""


@dataclass(frozen=True, slots=True)
class Call:
    verb: str
    path: str
    object: str
    resource: Resource | None = None
    subresource: str = ""

    @classmethod
    def on(
        cls, verb: str, resource: Resource, namespace: str, name: str = "", subresource: str = ""
    ) -> "Call":
        """A call on a collection, or on one object if `name` is given."""
        path = f"/apis/{resource.api_version}" if resource.group else "/api/v1"
        if namespace and resource.namespaced:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{resource.plural}" + (f"/{quote(name, safe='')}{subresource}" if name else "")
        return cls(verb, path, resource.describe(name, namespace), resource, subresource)

    @classmethod
    def one(cls, verb: str, resource: Resource, namespace: str, name: str, subresource: str = "") -> "Call":
        """A call on one object. An empty name is refused, as it would act on the whole collection."""
        if name in ("", ".", ".."):
            raise api.NotFound(f"{resource.kind} {name!r}", "is not a name; correct the reference to it")
        return cls.on(verb, resource, namespace, name, subresource)

    def garbled(self) -> api.ApiError:
        return api.Undecodable(
            self.object, "the reply is not Kubernetes' JSON; check the kubeconfig's server"
        )

    def refused(self, status: Status) -> api.ApiError:
        """Turn an error status into an ApiError that says what to do."""
        what = self.resource.qualified + self.subresource if self.resource else self.path
        match status.code:
            case 401:
                return Unauthorized(self.object, "the API server rejected the credentials; renew them")
            case 403 if "cannot " in status.message or not status.message:
                return api.Forbidden(self.object, f"access is denied; grant `{self.verb}` on {what} in RBAC")
            case 404 if status.details.get("name"):
                missing = f"{status.message}; create it" if self.verb == "create" else "does not exist"
                return api.NotFound(self.object, missing)
            case 404:
                fix = APPLY_CRDS if self.resource in OURS else "check the kubeconfig, or install it"
                return api.NotInstalled(what, f"the CRD is not installed in this cluster; {fix}")
            case 400 | 422 if "strict decoding error" in status.message:
                return api.NotInstalled(what, f"the CRD is too old, and would drop fields; {APPLY_CRDS}")
            case 409:
                return api.Conflict(self.object, "was written by someone else meanwhile; it is read again")
            case 410:
                return api.Expired(self.object, "changed too much while it was read; it is read again")
            case code if code == 429 or code >= 500:
                return api.Unreachable(self.object, f"the API server answered {code}; check its health")
        return api.ApiError(self.object, f"{self.verb} was refused ({status.code}): {status.message[:500]}")
