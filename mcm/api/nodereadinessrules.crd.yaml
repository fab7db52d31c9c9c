apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereadinessrules.readiness.node.x-k8s.io
spec:
  group: readiness.node.x-k8s.io
  scope: Cluster
  names:
    kind: NodeReadinessRule
    plural: nodereadinessrules
    singular: nodereadinessrule
    shortNames: [nrr]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.enforcementMode}
        - {name: Taint, type: string, jsonPath: .spec.taint.key}
        - {name: Effect, type: string, jsonPath: .spec.taint.effect}
        - {name: DryRun, type: boolean, jsonPath: .spec.dryRun}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      selectableFields:
        - jsonPath: .spec.enforcementMode
        - jsonPath: .spec.taint.key
        - jsonPath: .spec.dryRun
      schema:
        openAPIV3Schema:
          description: Keeps a taint on the selected Nodes while their conditions fall short.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Only dryRun can be changed afterwards.
              type: object
              required: [conditions, enforcementMode, nodeSelector, taint]
              x-kubernetes-validations:
                - rule: >-
                    (has(self.conditionPolicy) && self.conditionPolicy == 'anyOf')
                    == (has(oldSelf.conditionPolicy) && oldSelf.conditionPolicy == 'anyOf')
                  message: conditionPolicy cannot be changed; replace the rule
              properties:
                conditions:
                  description: What a Node must report to lose the taint.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: cannot be changed; replace the rule}
                  items:
                    type: object
                    required: [type, requiredStatus]
                    properties:
                      type: {type: string, minLength: 1, maxLength: 316}
                      requiredStatus: {type: string, enum: ["True", "False", Unknown]}
                      defaultStatus:
                        description: Stands in while the Node lacks the condition; Unknown if unset. Not for bootstrap-only.
                        type: string
                        enum: ["True", "False", Unknown]
                conditionPolicy:
                  description: Whether all conditions must be met (the default) or one is enough. anyOf is not for bootstrap-only.
                  type: string
                  enum: [allOf, anyOf]
                enforcementMode:
                  description: Whether a Node that has passed once is tainted again when it falls short.
                  type: string
                  enum: [bootstrap-only, continuous]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: cannot be changed; replace the rule}
                dryRun:
                  description: Change no Node, and count in status.dryRunResults what would change.
                  type: boolean
                nodeSelector:
                  description: A label selector. An empty one selects every Node.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: cannot be changed; replace the rule}
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, description: "In, NotIn, Exists or DoesNotExist."}
                          values: {type: array, items: {type: string}}
                taint:
                  description: The taint to manage. NoExecute evicts the pods that run already.
                  type: object
                  required: [key, effect]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: cannot be changed; replace the rule}
                  properties:
                    key:
                      description: Starts with readiness.k8s.io/.
                      type: string
                      pattern: '^readiness\.k8s\.io/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'
                    effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
                    value: {type: string, maxLength: 63}
                    timeAdded: {type: string, format: date-time, description: Ignored.}
            status:
              # The lists have one writer, so they are atomic; keyed ones would double in managedFields.
              description: The lists are cut short in large clusters; the metrics have the true counts.
              type: object
              properties:
                observedGeneration:
                  description: The generation that every Node has been evaluated against.
                  type: integer
                  format: int64
                appliedNodes:
                  description: The selected Nodes that are not in failedNodes.
                  type: array
                  maxItems: 5000
                  items: {type: string}
                failedNodes:
                  description: Nodes that could not be written, or whose taint another rule manages too.
                  type: array
                  maxItems: 5000
                  items:
                    type: object
                    required: [nodeName, lastEvaluationTime]
                    properties:
                      nodeName: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastEvaluationTime: {type: string, format: date-time}
                nodeEvaluations:
                  description: The result for each selected Node, those held back first.
                  type: array
                  maxItems: 5000
                  items:
                    type: object
                    required: [nodeName, conditionResults, taintStatus, lastEvaluationTime]
                    properties:
                      nodeName: {type: string}
                      taintStatus: {type: string, enum: [Present, Absent]}
                      lastEvaluationTime:
                        description: When this entry last changed.
                        type: string
                        format: date-time
                      conditionResults:
                        type: array
                        items:
                          type: object
                          required: [type, currentStatus, requiredStatus]
                          properties:
                            type: {type: string}
                            currentStatus: {type: string, enum: ["True", "False", Unknown]}
                            requiredStatus: {type: string, enum: ["True", "False", Unknown]}
                            defaultStatus: {type: string, enum: ["True", "False", Unknown]}
                dryRunResults:
                  description: What the rule would do if dryRun were off.
                  type: object
                  required: [summary]
                  properties:
                    affectedNodes: {type: integer, format: int32, description: Nodes that the rule selects.}
                    taintsToAdd: {type: integer, format: int32}
                    taintsToRemove: {type: integer, format: int32}
                    riskyOperations: {type: integer, format: int32, description: Nodes that lack one of the conditions.}
                    summary: {type: string}
