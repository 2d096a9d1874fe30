# Sends the kinds that controllers most often fight over, to the validating hook only.
# A subresource that a kind lacks matches nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: ValidatingWebhookConfiguration
      name: loopguard
    patch: |
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [""]
          apiVersions: ["*"]
          resources: [serviceaccounts, serviceaccounts/status, serviceaccounts/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [""]
          apiVersions: ["*"]
          resources: [services, services/status, services/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [apps]
          apiVersions: ["*"]
          resources: [daemonsets, daemonsets/status, daemonsets/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [apps]
          apiVersions: ["*"]
          resources: [deployments, deployments/status, deployments/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [apps]
          apiVersions: ["*"]
          resources: [statefulsets, statefulsets/status, statefulsets/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [networking.k8s.io]
          apiVersions: ["*"]
          resources: [ingresses, ingresses/status, ingresses/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [rbac.authorization.k8s.io]
          apiVersions: ["*"]
          resources: [clusterroles, clusterroles/status, clusterroles/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [apiregistration.k8s.io]
          apiVersions: ["*"]
          resources: [apiservices, apiservices/status, apiservices/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
      - op: add
        path: /webhooks/0/rules/-
        value:
          apiGroups: [apiextensions.k8s.io]
          apiVersions: ["*"]
          resources: [customresourcedefinitions, customresourcedefinitions/status, customresourcedefinitions/scale]
          operations: [CREATE, UPDATE, DELETE]
          scope: "*"
