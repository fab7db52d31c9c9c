"""OpenStack's refusals as driver errors. No reply's text is quoted, because it can hold a credential."""

from types import MappingProxyType

from mcm.driver import (
    ConfigurationError,
    DriverError,
    PermissionDeniedError,
    RefusedError,
    ThrottledError,
    UnavailableError,
)


class NotFoundError(UnavailableError):
    """The API answered 404. Only a caller that asked for one resource may take that for "gone"."""


class BadRequestError(RefusedError):
    """The API answered 400, which is also how Cinder refuses to delete what is in use."""


class ConflictError(RefusedError):
    """The API answered 409."""


_BY_STATUS = MappingProxyType[int, tuple[type[DriverError], str]](
    {
        400: (BadRequestError, "the resource's state does not allow it"),
        401: (PermissionDeniedError, "check the credentials, their domain and their project"),
        403: (PermissionDeniedError, "give the credentials the role member on the project"),
        404: (NotFoundError, "check the service's address in the catalog"),
        406: (ConfigurationError, "the cloud is too old for this request; see docs/openstack.md"),
        409: (ConflictError, "the resource is locked, in use or busy"),
        413: (ThrottledError, "lower --cloud-qps"),
        429: (ThrottledError, "lower --cloud-qps"),
    }
)


def error_for(status: int, request: str) -> DriverError:
    kind, fix = _BY_STATUS.get(status, (UnavailableError, "check the state of the cloud's API"))
    return kind(f"{request} failed with HTTP {status}; {fix}")
