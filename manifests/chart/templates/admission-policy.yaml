{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: loopguard
  labels:
    {{- include "loopguard.labels" (list .) | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: is-the-guard
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:loopguard'
  validations:
    - message: loopguard may not change what its webhooks are sent, or where
      expression: |
        dyn(object.webhooks).all(new, dyn(oldObject.webhooks).exists(old,
          size(new) == size(old) &&
          new.all(key, key == 'clientConfig' || key in old && new[key] == old[key]) &&
          ['namespace', 'name', 'port'].all(key,
            new.clientConfig.service[key] == old.clientConfig.service[key])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: loopguard
  labels:
    {{- include "loopguard.labels" (list .) | nindent 4 }}
spec:
  policyName: loopguard
  validationActions: [Deny]
{{- end }}
