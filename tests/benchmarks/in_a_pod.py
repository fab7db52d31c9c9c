"""Runs `mcm` with in-cluster credentials for the Plane that KUBECONFIG names."""

import gc
import json
import os
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # as `main` does before its imports
    from mcm.cli import main
    from mcm.kube.kubeconfig import context

    kubeconfig = Path(os.environ["KUBECONFIG"])
    port = json.loads(kubeconfig.read_text())["clusters"][0]["cluster"]["server"].rpartition(":")[2]
    os.environ.update(
        KUBECONFIG=os.devnull, KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT=port
    )
    context.SERVICE_ACCOUNT = kubeconfig.with_name("serviceaccount")
    main()
