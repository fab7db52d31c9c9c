apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata: {name: pool, namespace: default}
provider: Example
providerSpec: {tags: [cluster/ours]}
secretRef: {name: cloud, namespace: default}
---
apiVersion: v1
kind: Secret
metadata: {name: cloud, namespace: default}
stringData: {token: open-sesame}
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: Machine
metadata: {name: worker-1, namespace: default}
spec:
  class: {kind: MachineClass, name: pool}
  providerID: example:///1
