{{- $webhook := .Values.webhook }}
{{- $tls := .Values.tls }}

{{- $annotations := deepCopy (default dict $webhook.annotations) }}
{{- if not (or $tls.caBundle $tls.existingSecret) }}
  {{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/loopguard" .Release.Namespace) }}
{{- else if not (or $tls.caBundle (contains "inject" (keys $annotations | join " "))) }}
  {{- fail "tls.existingSecret needs tls.caBundle, or an injector's annotation in webhook.annotations: without a CA every call fails open" }}
{{- end }}

{{- $namespaces := deepCopy (default dict $webhook.namespaceSelector) }}
{{- $excluded := prepend (default list $webhook.excludedNamespaces) .Release.Namespace | uniq }}
{{- $skipped := list
  (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $excluded)
  (dict "key" "loopguard.dev/ignore" "operator" "NotIn" "values" (list "true")) }}
{{- $_ := set $namespaces "matchExpressions" (concat $skipped (default list $namespaces.matchExpressions)) }}

{{- $hasConditions := semverCompare ">=1.28.0-0" .Capabilities.KubeVersion.Version }}
{{- if and $webhook.matchConditions (not $hasConditions) }}
  {{- fail (printf "webhook.matchConditions needs Kubernetes 1.28, and this is %s" .Capabilities.KubeVersion.Version) }}
{{- end }}

{{- $sent := include "loopguard.resources" . | fromJson }}
{{- $hooks := list (dict "kind" "Validating" "name" "validate" "operations" (list "CREATE" "UPDATE" "DELETE") "others" $sent.others) }}
{{- if and (ne .Values.mode "audit") $sent.annotated }}
  {{- $hooks = append $hooks (dict "kind" "Mutating" "name" "mutate" "operations" (list "CREATE" "UPDATE") "others" list) }}
{{- end }}

{{- range $hooks }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ .kind }}WebhookConfiguration
metadata:
  name: loopguard
  labels:
    {{- include "loopguard.labels" (list $) | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  - name: {{ .name }}.loopguard.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    sideEffects: NoneOnDryRun
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: loopguard
        port: 443
      {{- if $tls.caBundle }}
      caBundle: {{ include "loopguard.caBundle" $ }}
      {{- end }}
    rules:
      {{- $operations := toJson .operations }}
      {{- with $sent.annotated }}
      - apiGroups: [""]
        apiVersions: [v1]
        resources: {{ toJson . }}
        operations: {{ $operations }}
        scope: Namespaced
      {{- end }}
      {{- range .others }}
      - apiGroups: [{{ quote .group }}]
        apiVersions: ["*"]
        resources: [{{ quote .plural }}, {{ .plural }}/status, {{ .plural }}/scale]
        operations: {{ $operations }}
        scope: "*"
      {{- end }}
    namespaceSelector:
      {{- toYaml $namespaces | nindent 6 }}
    {{- with $webhook.objectSelector }}
    objectSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- if $hasConditions }}
    matchConditions:
      - name: not-a-lock
        expression: |
          ![object, oldObject].exists(o, o != null && (
            has(o.metadata.annotations) && 'control-plane.alpha.kubernetes.io/leader' in o.metadata.annotations ||
            has(o.metadata.labels) && 'configmap-type' in o.metadata.labels &&
              o.metadata.labels['configmap-type'] == 'high-availability' &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.labels) && 'type' in o.metadata.labels &&
              o.metadata.labels['type'] == 'flink-native-kubernetes' &&
              has(o.metadata.name) && o.metadata.name.endsWith('-config-map') &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && 'leader' in o.metadata.annotations &&
              has(o.metadata.annotations) && 'renew-time' in o.metadata.annotations ||
            has(o.metadata.annotations) && 'leader' in o.metadata.annotations &&
              has(o.metadata.annotations) && 'renewTime' in o.metadata.annotations ||
            has(o.metadata.annotations) && 'initialize' in o.metadata.annotations &&
              has(o.metadata.name) && o.metadata.name.endsWith('-config') &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && 'leader' in o.metadata.annotations &&
              has(o.metadata.name) && (o.metadata.name.endsWith('-sync') || o.metadata.name.endsWith('-failover')) &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && 'member' in o.metadata.annotations &&
              has(o.metadata.name) && o.metadata.name.endsWith('-failover') &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && size(o.metadata.annotations) <= 1000 &&
              o.metadata.annotations.exists(key, key.startsWith('lockgate.io/')) ||
            has(o.data) && type(o.data) == map && size(o.data) <= 1000 &&
              o.data.exists(key, key.startsWith('leader.pod.')) ||
            has(o.data) && type(o.data) == map && size(o.data) <= 1000 &&
              o.data.exists(key, key.startsWith('leader.id.')) &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.name) && o.metadata.name.startsWith('tfstate-') &&
              request.resource.resource == 'secrets'))
      {{- with $webhook.matchConditions }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    {{- end }}
{{- end }}
