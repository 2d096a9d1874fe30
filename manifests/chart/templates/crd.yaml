{{- /* A template, because Helm never upgrades what is in crds/. It outlives the release, since
deleting it would delete every WriteLoop and the operators' decisions in them. */}}
{{- $crd := .Files.Get "files/crd/writeloops.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "loopguard.labels" (list .) | fromYaml) }}
{{- $_ = set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
