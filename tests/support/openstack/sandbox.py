"""`make sandbox-openstack`: the world of the end-to-end tests, for a person to try."""

import tempfile
from pathlib import Path

from mcm.testing.sandbox import exit_on_signals, serve_sandbox
from tests.support.openstack.cloud import Project, run_openstack
from tests.support.openstack.scenes import DEAD, PRICES, add_dead_shoot, add_live_shoot, provider_id


def main():
    exit_on_signals()
    print("Starting OpenStack, etcd and kube-apiserver ...", flush=True)
    with run_openstack() as cloud, tempfile.TemporaryDirectory(prefix="mcm-sandbox-") as folder:
        project, clouds, prices = Project(cloud), Path(folder, "clouds.yaml"), Path(folder, "prices.yaml")
        clouds.write_text(project.clouds_yaml())
        prices.write_text(PRICES)

        def prepare(scenery):
            live = add_live_shoot(project, scenery, "shoot--dev--web")
            add_dead_shoot(project)
            return f"""\
  mcm scan --all -o wide
  mcm run --once
  mcm approve {provider_id(live.leak)}
  mcm run --once
  mcm status --history
  mcm audit --provider=openstack --account=test
  mcm sweep --provider=openstack --account=test --cluster={DEAD} --dry-run
"""

        variables = {"OS_CLIENT_CONFIG_FILE": str(clouds), "MCM_PRICES": str(prices)}
        serve_sandbox(prepare, variables | {"MCM_OPENSTACK_AUTH_URLS": cloud.auth_url})


if __name__ == "__main__":
    main()
