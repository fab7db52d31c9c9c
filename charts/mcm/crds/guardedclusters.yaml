apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: guardedclusters.safety.mcm.internal
spec:
  group: safety.mcm.internal
  scope: Namespaced
  names:
    kind: GuardedCluster
    plural: guardedclusters
    singular: guardedcluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .status.mode}
        - {name: VMs, type: integer, jsonPath: .status.vms}
        - {name: Suspects, type: integer, jsonPath: .status.suspects}
        - {name: Breaker, type: string, jsonPath: '.status.conditions[?(@.type=="BreakerTripped")].status'}
        - {name: Paused, type: string, jsonPath: '.status.conditions[?(@.type=="Paused")].status'}
        - {name: Deletion, type: string, jsonPath: '.status.conditions[?(@.type=="AutoDeletion")].reason'}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Grace, type: string, jsonPath: .status.gracePeriod, priority: 1}
        - {name: Quarantine, type: string, jsonPath: .status.quarantine, priority: 1}
        - {name: Locked, type: integer, jsonPath: .status.locks.locked, priority: 1}
        - {name: Why, type: string, jsonPath: '.status.conditions[?(@.type=="AutoDeletion")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: A cluster whose VMs mcm looks after. A person can pause it here.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.spec.cluster) > 253 || self.metadata.name == self.spec.cluster.replace('/', '.')
              message: the name must be spec.cluster with a dot for the slash, or the controller would not find it
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [cluster]
              properties:
                cluster:
                  description: A Gardener namespace, or namespace/name of a Cluster API Cluster.
                  type: string
                  maxLength: 317
                pause:
                  description: While it is set, mcm deletes, stops and unlocks no VM of the cluster, approved or not.
                  type: object
                  required: [reason]
                  properties:
                    reason: {type: string, minLength: 1, maxLength: 200}
                    by:
                      description: The user who paused the cluster.
                      type: string
                    at: {type: string, format: date-time}
                    until:
                      description: When the pause ends by itself. Without it, it lasts until it is removed.
                      type: string
                      format: date-time
            status:
              type: object
              properties:
                mode:
                  description: Either auto, or approved if only approved VMs are deleted.
                  type: string
                modeSource:
                  description: >-
                    Where the mode comes from: an OrphanPolicy, a flag, the default, or what rules out auto. All
                    three sources are `unknown` while the policies cannot be read.
                  type: string
                gracePeriod:
                  description: How long a VM must be an orphan before it is due.
                  type: string
                gracePeriodSource:
                  description: An OrphanPolicy, a flag, or the default.
                  type: string
                quarantineSource:
                  description: An OrphanPolicy, a flag, or the default.
                  type: string
                quarantine:
                  description: How long an orphan stays stopped before it is deleted; empty if it is not stopped.
                  type: string
                defaultQuarantine:
                  description: Nobody asked for that quarantine, so an approved VM skips it.
                  type: boolean
                lease:
                  description: The controller's Lease as namespace/name; empty without leader election.
                  type: string
                controller:
                  description: The one process that may act on the cluster.
                  type: object
                  properties:
                    identity: {type: string}
                    lease: {type: string}
                    asked:
                      description: Another process asks whether this one lives. It answers by clearing this.
                      type: boolean
                    answerSeconds:
                      description: How long the other must wait for an answer before it takes over.
                      type: integer
                    answers: {type: integer}
                rival:
                  description: A process that also selects the cluster, and waits for it.
                  type: object
                  properties:
                    identity: {type: string}
                    lease: {type: string}
                    until:
                      description: If the process has not moved this time on by then, it has gone.
                      type: string
                      format: date-time
                once:
                  description: Whether `mcm run --once` wrote this status.
                  type: boolean
                vms:
                  description: The VMs that the last pass judged.
                  type: integer
                suspects:
                  description: Those of them that nothing claims or protects.
                  type: integer
                unrecorded:
                  description: How many suspects have no OrphanVM, because the limit is reached.
                  type: integer
                unrecordedWaits:
                  description: >-
                    A VM needs an approval, and no OrphanVM could say so. A controller that starts now asks for
                    an approval of every suspect.
                  type: boolean
                hasTarget:
                  description: The controller reads the cluster's Nodes.
                  type: boolean
                wrongTarget:
                  description: >-
                    The target cluster seems to be another cluster's. Nothing is deleted until it shows a Node
                    that a Machine names.
                  type: boolean
                stoppedVMs:
                  description: Up to ten VMs that a Machine claims, that are stopped, and that mcm will not start.
                  type: array
                  items: {type: string}
                locks:
                  description: How many VMs are locked against deletion, if the controller vm-locks runs.
                  type: object
                  properties:
                    locked: {type: integer}
                    unlocked: {type: integer}
                    unlockable: {type: integer}
                    terminating: {description: Terminating Machines whose VM is still locked., type: integer}
                conditions:
                  description: Ready, Paused, BreakerTripped and AutoDeletion.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
