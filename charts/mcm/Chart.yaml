apiVersion: v2
name: mcm
description: Finds and deletes the cloud VMs that no Kubernetes Machine owns
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
