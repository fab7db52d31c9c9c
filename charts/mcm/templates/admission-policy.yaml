{{- if (.Values.admissionPolicy | default dict).enabled }}
{{- /* These objects are cluster-scoped, and their names cannot have a colon. */}}
{{- $name := include "mcm.globalName" . | replace ":" "." }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.requests
  labels: {{- include "mcm.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [safety.mcm.internal], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [orphanvms]}
  variables:
    - name: notes
      expression: object.metadata.?annotations.orValue({})
    - name: oldNotes
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: oldSpec
      expression: "oldObject == null ? {} : oldObject.spec"
    # One line for each request: time, verb, value, user and reason, separated by tabs.
    - name: history
      expression: variables.notes[?'safety.mcm.internal/requests'].orValue('')
    - name: oldHistory
      expression: variables.oldNotes[?'safety.mcm.internal/requests'].orValue('')
    - name: signs
      expression: variables.history != variables.oldHistory
    - name: line
      expression: variables.history.substring(variables.history.lastIndexOf('\n') + 1)
    - name: fields
      expression: variables.line.split('\t')
    - name: verb
      expression: "variables.signs && size(variables.fields) == 5 ? variables.fields[1] : ''"
    # A full history of 20 lines loses its first.
    - name: earlier
      expression: >-
        size(variables.oldHistory.split('\n')) < 20
        ? variables.oldHistory : variables.oldHistory.substring(variables.oldHistory.indexOf('\n') + 1)
    - name: lastSigned
      expression: variables.notes[?'safety.mcm.internal/last-signed'].orValue('')
  validations:
    - message: the history of requests can only grow, by one line at a time
      expression: >-
        !variables.signs
        || variables.history == (variables.earlier == '' ? '' : variables.earlier + '\n') + variables.line
    - messageExpression: "'a request must be signed with your own user name, ' + request.userInfo.username"
      expression: >-
        !variables.signs || (size(variables.fields) == 5 && variables.fields[3] == request.userInfo.username
        && variables.fields[0].matches('^[-0-9T:]{19}Z$') && variables.fields[1].matches('^[-a-z]+$'))
    # The controller removes it when an unsigned request has replaced the one that it describes.
    - message: the annotation last-signed must describe the last line of the history
      expression: >-
        (variables.lastSigned == '' && !variables.signs) || variables.lastSigned == (variables.verb != ''
        ? variables.verb + ' by ' + variables.fields[3] + ' at ' + variables.fields[0]
        : variables.oldNotes[?'safety.mcm.internal/last-signed'].orValue(''))
    - message: an approval must be signed; use `mcm approve`
      expression: >-
        !has(object.spec.approvedAt) || object.spec.approvedAt == variables.oldSpec[?'approvedAt'].orValue('')
        || (variables.verb == 'approve' && variables.fields[2] == object.spec.approvedAt)
    # A new keep needs no signature, so that this policy never stands between a person and a VM's rescue.
    - message: a keep can only be ended or changed with a signature; use `mcm keep`
      expression: >-
        variables.verb in ['keep', 'undo-keep', 'restore'] || object.spec.?keep.orValue(false)
        || (!variables.oldSpec[?'keep'].orValue(false)
        && variables.oldSpec[?'keepUntil'].orValue('') in ['', string(object.spec.?keepUntil.orValue(''))])
    # Whoever may delete a record could erase its history anyway.
    - message: only the controller records what it did
      expression: >-
        variables.notes[?'safety.mcm.internal/actions'].orValue('')
        == variables.oldNotes[?'safety.mcm.internal/actions'].orValue('')
        || authorizer.requestResource.check('delete').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.pauses
  labels: {{- include "mcm.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [safety.mcm.internal]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [guardedclusters]
  validations:
    - messageExpression: "'spec.pause.by must be absent or your own user name, ' + request.userInfo.username"
      expression: >-
        object.spec.?pause.?by.orValue('') in ['', string(request.userInfo.username)]
        || (oldObject != null && has(oldObject.spec.pause) && oldObject.spec.pause == object.spec.pause)
{{- range list "requests" "pauses" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.{{ . }}
  labels: {{- include "mcm.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}.{{ . }}
  validationActions: [Deny]
  {{- if not $.Values.allNamespaces }}
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
  {{- end }}
{{- end }}
{{- end }}
