# Lets ../../../base share the chart's CRD. Neither tool reads a file outside its own folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - writeloops.yaml
