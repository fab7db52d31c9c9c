# Values for all shoots of a seed, for a release in the namespace garden. docs/fleets.md has the steps.
machineAPI: gardener
allNamespaces: true
priorityClassName: gardener-system-600
target:
  kubeconfigSecret: shoot-access-mcm-safety

# The namespace's network policies deny whatever a pod's labels do not ask for.
podLabels:
  networking.gardener.cloud/to-dns: allowed
  networking.gardener.cloud/to-runtime-apiserver: allowed
  networking.gardener.cloud/to-public-networks: allowed
  networking.gardener.cloud/to-private-networks: allowed
  networking.resources.gardener.cloud/to-all-shoots-kube-apiserver-tcp-443: allowed
service:
  annotations:
    networking.resources.gardener.cloud/from-all-seed-scrape-targets-allowed-ports: '[{"protocol":"TCP","port":10259}]'

monitoring:
  clusterLabel: mcm_cluster
  serviceMonitor:
    enabled: true
    labels: {prometheus: aggregate}
  alerts:
    enabled: true
    labels: {prometheus: aggregate}
    # Gardener's Alertmanager drops an alert that has no visibility.
    alertLabels: {visibility: operator, service: mcm-safety}
