apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
images:
  # No image is published. Put the one that you pushed here.
  - name: loopguard
    newName: loopguard
    newTag: 0.2.0
labels:
  - pairs:
      app.kubernetes.io/name: loopguard
resources:
  - namespace.yaml
  - ../chart/files/crd
  - admission-policy.yaml
  - rbac.yaml
  - roles.yaml
  - deployment.yaml
  - disruption-budget.yaml
  - service.yaml
  - validating-webhook.yaml
