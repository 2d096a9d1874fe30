apiVersion: v1
kind: ServiceAccount
{{ include "loopguard.metadata" (list "loopguard" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loopguard
  labels:
    {{- include "loopguard.labels" (list .) | nindent 4 }}
rules:
  - apiGroups: [loopguard.dev]
    resources: [writeloops]
    verbs: [list, watch, create, delete]
  - apiGroups: [loopguard.dev]
    resources: [writeloops/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [loopguard]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: loopguard
  labels:
    {{- include "loopguard.labels" (list .) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: loopguard
subjects:
  - kind: ServiceAccount
    name: loopguard
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "loopguard.metadata" (list "loopguard" .) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [loopguard]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "loopguard.metadata" (list "loopguard" .) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: loopguard
subjects:
  - kind: ServiceAccount
    name: loopguard
    namespace: {{ .Release.Namespace | quote }}
