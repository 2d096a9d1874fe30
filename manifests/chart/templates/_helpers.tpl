{{- define "loopguard.selector" -}}
app.kubernetes.io/name: loopguard
{{- end }}

{{/* Takes the root context, then any further maps of labels. The selector's label always wins. */}}
{{- define "loopguard.labels" -}}
{{- $root := first . }}
{{- $labels := dict
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- range prepend (rest .) $root.Values.commonLabels }}
  {{- $labels = mergeOverwrite $labels (default dict .) }}
{{- end }}
{{- toYaml (mergeOverwrite $labels (include "loopguard.selector" $root | fromYaml)) }}
{{- end }}

{{/* The metadata of a namespaced object. Takes its name, then what loopguard.labels takes. */}}
{{- define "loopguard.metadata" -}}
metadata:
  name: {{ first . }}
  namespace: {{ (index . 1).Release.Namespace | quote }}
  labels:
    {{- include "loopguard.labels" (rest .) | nindent 4 }}
{{- end }}

{{/* A packaged chart names its image's tag or digest in an annotation, since `helm upgrade
--reuse-values` would keep one that was among the values. */}}
{{- define "loopguard.image" -}}
{{- $image := .Values.image }}
{{- if eq (toString $image.tag) "0.1.0" }}
  {{- fail "this chart cannot run image.tag 0.1.0: remove that value, and upgrade with --values or --reset-then-reuse-values in place of --reuse-values" }}
{{- else if $image.digest }}
  {{- printf "%s@%s" $image.repository $image.digest }}
{{- else if $image.tag }}
  {{- /* A values file gives a tag of digits as a float, which would print as 2.0261e+07. */}}
  {{- printf "%s:%v" $image.repository (ternary $image.tag (int64 $image.tag) (kindIs "string" $image.tag)) }}
{{- else }}
  {{- print $image.repository (.Chart.Annotations.imageSuffix | default (print ":" .Chart.AppVersion)) }}
{{- end }}
{{- end }}

{{/* tls.caBundle as the API wants it, in base64, whichever way it was given. */}}
{{- define "loopguard.caBundle" -}}
{{- $pem := .Values.tls.caBundle }}
{{- if not (contains "-----BEGIN" $pem) }}
  {{- $pem = nospace $pem | b64dec }}
{{- end }}
{{- if contains "PRIVATE KEY" $pem }}
  {{- fail "tls.caBundle holds a private key: give the CA's certificate alone" }}
{{- else if not (contains "-----BEGIN CERTIFICATE-----" $pem) }}
  {{- fail "tls.caBundle is neither a PEM certificate nor the base64 of one: try --set-file tls.caBundle=ca.crt" }}
{{- end }}
{{- b64enc $pem }}
{{- end }}
