# The guard may patch its webhooks, in order to set their secret paths. This keeps it from changing
# which requests are sent, or where they go.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: loopguard
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: is-the-guard
      expression: request.userInfo.username == 'system:serviceaccount:loopguard:loopguard'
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
spec:
  policyName: loopguard
  validationActions: [Deny]
