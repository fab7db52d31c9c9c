"""The API endpoints. Only mcm's environment can override them, never a class or a Secret."""

import os
import re

from mcm.driver import ConfigurationError

_ORIGIN = re.compile(r"https?://(?:[-.\w]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?", re.ASCII)


def compute() -> str:
    return _endpoint("MCM_GCP_ENDPOINT", "https://compute.googleapis.com")


def billing() -> str:
    return _beside_compute("MCM_GCP_BILLING_ENDPOINT", "https://cloudbilling.googleapis.com")


def container() -> str:
    return _beside_compute("MCM_GCP_CONTAINER_ENDPOINT", "https://container.googleapis.com")


def resource_manager() -> str:
    return _beside_compute("MCM_GCP_PROJECTS_ENDPOINT", "https://cloudresourcemanager.googleapis.com")


def sts() -> str:
    return _endpoint("MCM_GCP_STS_ENDPOINT", "https://sts.googleapis.com")


def iam() -> str:
    value = _endpoint("MCM_GCP_IAM_ENDPOINT", "https://iamcredentials.googleapis.com")
    if not value.startswith("https://"):
        raise ConfigurationError("MCM_GCP_IAM_ENDPOINT is not https; the SDK impersonates only over https")
    return value


def _beside_compute(variable: str, default: str) -> str:
    # Whoever redirects Compute Engine, say to an emulator, does not expect any call to reach Google.
    redirected = os.environ.get("MCM_GCP_ENDPOINT", "").strip()
    return _endpoint(variable, compute() if redirected else default)


def _endpoint(variable: str, default: str) -> str:
    value = os.environ.get(variable, "").strip().rstrip("/") or default
    if not _ORIGIN.fullmatch(value):
        raise ConfigurationError(f"{variable} is not valid; give a scheme and a host, such as {default}")
    return value
