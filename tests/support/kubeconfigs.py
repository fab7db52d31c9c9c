"""A TLS server that stands in for an API server, and kubeconfigs for it."""

import base64
import json
import ssl

import trustme

from mcm.kube.secrets import SecretKubeconfig
from mcm.kube.server import ApiServer
from mcm.testing.fakes.clock import FakeClock
from mcm.testing.fakes.cluster import FakeCluster
from tests.support.clouds.server import Reply, Server


class Target(Server):
    def __init__(self, *, wants_certificate=False):
        self.ca = trustme.CA()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ca.issue_cert("127.0.0.1").configure_cert(tls)
        if wants_certificate:
            self.ca.configure_trust(tls)
            tls.verify_mode = ssl.CERT_REQUIRED
        super().__init__(tls=tls)

    def handle(self, request):
        return Reply(200, "ok")

    def kubeconfig(self, user, cluster=None):
        place = {"server": self.url, "certificate-authority-data": encoded(self.ca.cert_pem)} | (
            cluster or {}
        )
        return json.dumps(
            {
                "current-context": "admin@prod",
                "contexts": [{"name": "admin@prod", "context": {"cluster": "prod", "user": "admin"}}],
                "clusters": [{"name": "prod", "cluster": place}],
                "users": [{"name": "admin", "user": user}],
            }
        )


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


def connect_by_secret(text, key="value"):
    clock = FakeClock()
    control = FakeCluster(clock)
    control.add_secret("prod-kubeconfig", {key: text})
    return ApiServer(SecretKubeconfig(control, clock, "prod-kubeconfig", "default"), clock), control, clock
