# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: mcm-safety
  # Default: the chart's appVersion. May end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Objects are named mcm-RELEASE, or RELEASE if that begins with mcm. nameOverride replaces the word mcm, and
# fullnameOverride the whole name. Neither changes a selector.
nameOverride: ""
fullnameOverride: ""
# Added to every object, and to the pods.
commonLabels: {}

# Each of these three is passed to mcm only if it is set, and then binds every cluster of the release.
# approved, the default: orphans are recorded, and deleted after `mcm approve`. auto: no approval is needed.
deletion: ""
# How long a VM must stay an orphan before auto acts on it. Default: 10m.
gracePeriod: ""
# Stop a due orphan, and delete it only after this long, such as 3d. 0s deletes it at once.
# Default: 24h, but none for an approved VM.
quarantine: ""
# OrphanPolicies by name, for clusters that differ. The strictest value wins, among them and the three above.
#   dev: {clusterSelector: {matchLabels: {env: dev}}, deletion: auto, gracePeriod: 30m, quarantine: 24h}
# A policy binds every cluster that it selects, whichever release looks after it. Without a selector, that is all.
policies: {}
# How long passes with nothing to do may trust the watches. 0s reads the API server in every pass.
cacheCheckPeriod: 30m
# One replica that only logs what it would do. It takes no Lease, and its RBAC allows no write.
dryRun: false
# Of orphan-vms, vm-locks, overshooting, unmanaged-nodes, node-readiness and l4-health-checks. RBAC follows
# this list. Taking vm-locks out of it releases the locks, and so does uninstalling.
controllers:
  - orphan-vms
# What the controller vm-locks locks. all: every VM that is in use. kept: only kept and quarantined VMs.
vmLocks: all
# auto, gardener or cluster-api. auto grants access to both.
machineAPI: auto
# Look after every namespace, not only the release's.
allNamespaces: false
# Only Clusters, and Gardener namespaces, with these labels, such as shard=a. Each selector has its own Lease.
clusterSelector: ""
# Let drivers use the pod's own cloud identity.
ambientCredentials: false

# Where the Nodes of a Gardener namespace are. Cluster API clusters bring their own kubeconfig Secret.
# With neither set, that is this cluster; with allNamespaces there is then no target, and deletion needs approval.
target:
  # A Secret in each namespace, with a kubeconfig of inline credentials under the key kubeconfig or value.
  # On a seed, it can be a Secret of Gardener's token requestor, named shoot-access-NAME.
  kubeconfigSecret: ""
  # Or the path of a file from extraVolumes, or inClusterConfig for this cluster, or none.
  kubeconfig: ""

openstack:
  # The identity endpoints that a Secret may name. mcm contacts no other.
  authURLs: []

# Other flags of `mcm run`, each as --flag=value, such as --cloud-qps=10.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

rbac:
  create: true
  # If any are named, mcm may read only Secrets of these names, and target.kubeconfigSecret.
  secretNames: []
  # Who may run `mcm status`, such as [{kind: Group, name: developers}].
  viewers: []
  # Who may also approve, keep, restore, pause and resume.
  approvers: []
  # These two matter only without allNamespaces.
  # Read the Machines, Clusters and keeps of every namespace, as they too can claim a VM or a Node.
  readAllMachines: true
  # Other namespaces that hold credentials, such as capa-system: Secrets and AzureClusterIdentities.
  credentialNamespaces: []
  # Further rules wherever the Machines are, such as for another driver's Cluster API kinds.
  extraRules: []

# Refuse approvals that are unsigned or signed with another's name, and edits of an OrphanVM's history.
# It needs Kubernetes 1.30.
admissionPolicy:
  enabled: false

networkPolicy:
  # Allow connections to the pods only on their metrics port.
  enabled: false
  # The peers that may connect to it. Default: all.
  metricsFrom: []
  # If there are rules here, the pods can reach nothing else. They need DNS, the API servers and the clouds.
  egress: []

serviceAccount:
  create: true
  # Default: the name of the Deployment.
  name: ""
  # For workload identity: eks.amazonaws.com/role-arn, iam.gke.io/gcp-service-account or
  # azure.workload.identity/client-id.
  annotations: {}

# One leads, and the others stand by.
replicas: 2
podDisruptionBudget:
  enabled: true
resources:
  requests:
    cpu: 50m
    # What a leader needs with the SDKs of all three clouds loaded.
    memory: 400Mi
  limits:
    memory: 1Gi
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Default: on different Nodes and in different zones, where possible.
topologySpreadConstraints: []

# For /healthz, /readyz and /metrics. On IPv6, use "::".
address: 0.0.0.0
port: 10259
service:
  annotations: {}

monitoring:
  # What the label `cluster` is called in Prometheus. If your external labels have that name, choose one
  # that ends in _cluster, such as mcm_cluster.
  clusterLabel: cluster
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  alerts:
    enabled: false
    # Of the PrometheusRule.
    labels: {}
    # Added to each alert, for Alertmanager's routes.
    alertLabels: {}
    # Names of alerts to leave out.
    disabled: []
    # Keep it above twice --machine-safety-orphan-vms-period.
    listingStaleMinutes: 30
    # McmLongPause fires when a pause is this old, and McmOldSuspect when a suspect is.
    pauseHours: 4
    suspectHours: 24
    # Where you publish docs/runbook.md. Each alert then has a runbook_url.
    runbookURL: ""
  dashboard:
    enabled: false
    # Of the ConfigMap, for Grafana's sidecar.
    labels:
      grafana_dashboard: "1"
