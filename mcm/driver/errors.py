"""The failures that a driver raises. mcm decides what to do by their class."""


class DriverError(Exception):
    """A failure whose message gives the cause and the fix. mcm adds the name of the class."""


class ConfigurationError(DriverError):
    """The class, its Secret or the installation is wrong."""


class PermissionDeniedError(DriverError):
    """The cloud rejected the credentials, or they lack a permission."""


class ThrottledError(DriverError):
    """The cloud asked for fewer calls."""


class RefusedError(DriverError):
    """This VM may not be deleted now: it is protected or locked, or changed since it was listed."""


class InUseError(RefusedError):
    """The cloud refuses to delete this resource because another refers to it."""


class UnavailableError(DriverError):
    """The cloud gave no answer, or one that cannot be trusted."""
