# A cluster has one loopguard, so its objects are named loopguard whatever the release is called.

# audit, annotate or enforce. The policy can lower it for some writes, never raise it.
mode: audit

# The policy file, less its apiVersion and kind. A change takes effect without a restart.
# Helm rejects what serve would. `loopguard policy check values.yaml` also warns of likely slips.
policy: {}

image:
  # No image is published. Build one, push it, and name it here.
  repository: loopguard
  # Empty means the image of this chart's release.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica is the leader, and the others pass reviews on to it and stand by.
replicaCount: 2

# No CPU limit: a throttled webhook delays every write.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 384Mi

priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# An entry without a labelSelector gets one for loopguard's pods.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# For a control plane that cannot reach pod addresses. The namespace must allow privileged pods,
# and both ports must be free on the nodes.
hostNetwork: false
containerPorts:
  webhook: 8443
  admin: 8080

# No runAsUser or fsGroup: OpenShift assigns its own, and the image runs under any.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# On every object.
commonLabels: {}
podLabels:
  # The API server is in no mesh, and a sidecar would make every peer look like loopback.
  sidecar.istio.io/inject: "false"
podAnnotations: {}

log:
  # json or text.
  format: json
  level: info

extraArgs: []
extraEnv: []

webhook:
  # What is sent to loopguard. Without secrets, no Secret ever is. Write any other resource as its
  # plural and its group, such as deployments.apps; its /status and /scale come with it. Other kinds
  # are never annotated, and are refused only once a keeper is named.
  # Wildcards, Leases, Events and WriteLoops are refused. Webhook configurations can never be sent.
  resources: [configmaps, secrets]
  # The longest that each hook can delay a write.
  timeoutSeconds: 1
  # The release's namespace, and any labelled loopguard.dev/ignore=true, are always skipped.
  excludedNamespaces: [kube-system]
  # These three narrow what is sent further.
  namespaceSelector: {}
  objectSelector: {}
  # Needs Kubernetes 1.28.
  matchConditions: []
  annotations:
    # AKS would otherwise rewrite namespaceSelector.
    admissions.enforcer/disabled: "true"

# By default cert-manager keeps a CA of loopguard's own, and issues the serving certificate from it.
tls:
  # Have cert-manager use this issuer instead: {name, kind, group}.
  issuerRef: {}
  # Do without cert-manager: a kubernetes.io/tls Secret for loopguard.NAMESPACE.svc.
  existingSecret: ""
  # The CA that the API server should trust, as PEM or its base64. Required with existingSecret,
  # unless webhook.annotations asks something else to inject it.
  caBundle: ""
  # A ConfigMap whose ca.crt must have signed the caller's client certificate. A managed control
  # plane sends none, so there this turns the guard off.
  clientCAConfigMap: ""

networkPolicy:
  enabled: false
  # Lists of NetworkPolicy peers. Empty means any peer, on those ports alone. The replicas may
  # always reach each other.
  webhookFrom: []
  adminFrom: []
  apiServerTo: []
  apiServerPorts: [443, 6443]

monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
    # Where your copy of docs/runbook.md is served. It gives each alert a runbook_url.
    runbookURL: ""
  dashboard:
    enabled: false
    # What Grafana's sidecar looks for, and where. Empty means the release's namespace.
    labels:
      grafana_dashboard: "1"
    namespace: ""
