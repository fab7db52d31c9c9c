"""A person's own clouds: the entries of the usual clouds.yaml, or the OS_ variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcm.driver import ConfigurationError
from mcm_openstack.connection import TIMEOUT, Session


def list_clouds() -> list[str]:
    with _read_configuration() as configuration:
        return sorted(set(configuration.get_cloud_names()) - {"defaults"})


def open_cloud(name: str) -> Session:
    with _read_configuration() as configuration:
        if name and name not in (known := list_clouds()):
            choices = ", ".join(known) or "it has none, or was not found"
            raise ConfigurationError(f"clouds.yaml has no such entry; choose --account from these: {choices}")
        cloud = configuration.get_one(name or None, api_timeout=TIMEOUT)
        return Session(cloud.get_session(), cloud.get_interface() or "public")


@contextmanager
def _read_configuration() -> Iterator[Any]:
    from openstack.config import loader

    try:
        configuration = loader.OpenStackConfig()
        # The SDK skips a file that it cannot find or parse, and the next one may describe another project.
        first = os.environ.get("OS_CLIENT_CONFIG_FILE") or next(
            filter(os.path.isfile, loader.CONFIG_FILES), ""
        )
        if first and first != configuration.config_filename:
            fault = (
                "cannot be read as YAML" if os.path.isfile(first) else "(OS_CLIENT_CONFIG_FILE) is no file"
            )
            raise ConfigurationError(f"{first} {fault}; correct it")
        yield configuration
    except ConfigurationError:
        raise
    except Exception as error:  # the parser's message would quote the line, and so perhaps a password
        raise ConfigurationError(
            f"clouds.yaml and the OS_ variables give no whole login ({type(error).__name__}); "
            "correct them, or name an entry with --account"
        ) from None
