apiVersion: v1
kind: ServiceAccount
metadata:
  name: loopguard
  namespace: loopguard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loopguard
rules:
  # No update: a WriteLoop's spec holds the operators' decisions, which the guard never changes.
  - apiGroups: [loopguard.dev]
    resources: [writeloops]
    verbs: [list, watch, create, delete]
  - apiGroups: [loopguard.dev]
    resources: [writeloops/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # Used only while the policy has a rule with namespaceLabels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To set and read the webhooks' secret paths. admission-policy.yaml limits the patch.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [loopguard]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: loopguard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: loopguard
subjects:
  - kind: ServiceAccount
    name: loopguard
    namespace: loopguard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: loopguard
  namespace: loopguard
rules:
  # The Lease says which replica is the leader. RBAC cannot limit a create to one name.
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
metadata:
  name: loopguard
  namespace: loopguard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: loopguard
subjects:
  - kind: ServiceAccount
    name: loopguard
    namespace: loopguard
