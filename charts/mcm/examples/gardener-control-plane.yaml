# Values for a shoot's control-plane namespace on its seed. docs/install.md has the steps before them.
machineAPI: gardener
priorityClassName: gardener-system-300

# The namespace's network policies deny whatever a pod's labels do not ask for.
podLabels:
  networking.gardener.cloud/to-dns: allowed
  networking.gardener.cloud/to-runtime-apiserver: allowed
  networking.gardener.cloud/to-public-networks: allowed
  networking.gardener.cloud/to-private-networks: allowed
  networking.resources.gardener.cloud/to-kube-apiserver-tcp-443: allowed
service:
  annotations:
    networking.resources.gardener.cloud/from-all-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":10259}]'

target:
  kubeconfigSecret: shoot-access-mcm-safety
extraVolumes:
  # The token is there only if the shoot uses workload identity.
  - name: workload-identity
    secret:
      secretName: cloudprovider
      optional: true
      items: [{key: token, path: token}]
extraVolumeMounts:
  - name: workload-identity
    mountPath: /var/run/secrets/gardener.cloud/workload-identity
    readOnly: true

monitoring:
  clusterLabel: mcm_cluster
  serviceMonitor:
    enabled: true
    labels: {prometheus: shoot}
  alerts:
    enabled: true
    labels: {prometheus: shoot}
    # Gardener's Alertmanagers drop an alert that has no visibility. `all` also tells the shoot's owner.
    alertLabels: {visibility: operator, service: mcm-safety}
