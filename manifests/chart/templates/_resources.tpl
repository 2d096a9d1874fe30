{{/*
webhook.resources, checked and sorted, as JSON. `annotated` has the plurals that go to both hooks.
`others` has a {plural, group} for each resource that goes to the validating hook only.
*/}}
{{- define "loopguard.resources" -}}
{{- $annotated := list }}
{{- $others := list }}
{{- range .Values.webhook.resources }}
  {{- $plural := splitList "." . | first }}
  {{- /* kubectl takes a version before the group. Every version is sent, so it is dropped. */}}
  {{- $group := regexReplaceAll "^[^.]*(\\.v[0-9]+((alpha|beta)[0-9]+)?)?(\\.|$)" . "" }}
  {{- with include "loopguard.objection" (dict "written" . "plural" $plural "group" $group) | trim }}
    {{- fail (printf "webhook.resources cannot have %s" .) }}
  {{- end }}
  {{- if and (not $group) (has $plural (list "configmaps" "secrets")) }}
    {{- $annotated = append $annotated $plural }}
  {{- else }}
    {{- $others = append $others (dict "plural" $plural "group" $group) }}
  {{- end }}
{{- end }}
{{- toJson (dict "annotated" (uniq $annotated) "others" (uniq $others)) }}
{{- end }}

{{/* A resource and why it cannot be sent, or nothing if it can. Takes {written, plural, group}. */}}
{{- define "loopguard.objection" -}}
{{- $core := list "configmaps" "endpoints" "limitranges" "namespaces" "nodes" "persistentvolumeclaims"
  "persistentvolumes" "pods" "podtemplates" "replicationcontrollers" "resourcequotas" "secrets"
  "serviceaccounts" "services" }}
{{- if contains "*" .written }}
  {{ .written }}: a wildcard can put loopguard in the path of writes that the cluster depends on. Name each resource
{{- else if contains "/" .written }}
  {{ .written }}: /status and /scale come with their resource, and no other subresource is judged
{{- else if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$" .written) }}
  {{ quote .written }}: write the plural and the group in lower case, such as deployments.apps
{{- else if and (eq .plural "leases") (has .group (list "" "coordination.k8s.io")) }}
  {{ .written }}: Leases carry leader elections and node heartbeats, which a slow webhook would make fail
{{- else if and (eq .plural "events") (has .group (list "" "events.k8s.io")) }}
  {{ .written }}: Events flood a cluster that is in trouble, and loopguard would be sent its own Events
{{- else if and (eq .plural "writeloops") (has .group (list "" "loopguard.dev")) }}
  {{ .written }}: loopguard would judge its own reports, and stand in the way of `loopguard pause`
{{- else if or (eq .group "admissionregistration.k8s.io") (and (not .group) (hasSuffix "webhookconfigurations" .plural)) }}
  {{ .written }}: the API server never sends webhook configurations or admission policies to a webhook. `loopguard scan` finds their loops in an audit log
{{- else if has .group (list "authentication.k8s.io" "authorization.k8s.io") }}
  {{ .written }}: these reviews are never stored, and requests all over the cluster wait for them
{{- else if and (not .group) (not (has .plural $core)) }}
  {{ .written }}: it is no plural of the core group, so it needs its group, such as deployments.apps. `kubectl api-resources -o name` lists them
{{- end }}
{{- end }}
