"""Keeps every test, and every process a test starts, away from real clouds and clusters."""

import os

for name in list(os.environ):
    if name.startswith(
        ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "KUBERNETES_", "MCM_", "OS_")
    ) and not name.startswith("MCM_TEST_"):
        del os.environ[name]

# Port 9 on loopback refuses at once, so a test that forgets its endpoint fails there.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    NO_GCE_CHECK="true",
    MCM_GCP_ENDPOINT="http://127.0.0.1:9",
    MCM_GCP_STS_ENDPOINT="http://127.0.0.1:9",
    MCM_GCP_IAM_ENDPOINT="https://127.0.0.1:9",
    MCM_AZURE_ENDPOINT="https://127.0.0.1:9",
    MCM_AZURE_AUTHORITY="https://127.0.0.1:9",
    OS_CLIENT_CONFIG_FILE=os.devnull,
    OS_CLIENT_SECURE_FILE=os.devnull,
    KUBECONFIG=os.devnull,
)
