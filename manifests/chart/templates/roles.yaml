{{- /* For people, and bound to nobody. */}}
{{- $read := list "get" "list" "watch" }}
{{- $steer := concat $read (list "create" "update" "patch" "delete") }}
{{- range $role, $verbs := dict "viewer" $read "operator" $steer }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loopguard-{{ $role }}
  labels:
    {{- include "loopguard.labels" (list $) | nindent 4 }}
rules:
  - apiGroups: [loopguard.dev]
    resources: [writeloops]
    verbs: {{ toJson $verbs }}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingwebhookconfigurations
      - mutatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [loopguard]
    verbs: [get]
{{- end }}
