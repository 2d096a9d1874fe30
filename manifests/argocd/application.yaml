apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: loopguard
  namespace: argocd
  annotations:
    # GKE Autopilot adds its own namespaces to a webhook's selector as it is applied. Compared with
    # a dry run and not with Git's text, that is no difference to heal. Needs Argo CD 2.10.
    argocd.argoproj.io/compare-options: ServerSideDiff=true,IncludeMutationWebhook=true
spec:
  project: default
  source:
    # Your copy of this repository.
    repoURL: https://git.example.com/platform/loopguard.git
    targetRevision: main
    path: manifests/chart
    helm:
      valuesObject:
        mode: audit
        image:
          repository: registry.example.com/loopguard
  destination:
    server: https://kubernetes.default.svc
    namespace: loopguard
  # cert-manager owns caBundle. This keeps it out of the diff, and RespectIgnoreDifferences keeps
  # it out of the sync. The path that the guard fills in is not in Git, so it makes no diff.
  ignoreDifferences:
    - group: admissionregistration.k8s.io
      kind: ValidatingWebhookConfiguration
      name: loopguard
      jqPathExpressions:
        - .webhooks[]?.clientConfig.caBundle
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      name: loopguard
      jqPathExpressions:
        - .webhooks[]?.clientConfig.caBundle
  syncPolicy:
    automated:
      # Removes the mutating webhook on the way back to audit.
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
      - RespectIgnoreDifferences=true
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: restricted
        pod-security.kubernetes.io/warn: restricted
