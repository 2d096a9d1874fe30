# These come after your own rules. For each setting the first matching rule that has it wins, so a
# rule of yours overrides one of these by setting the same thing. The exempt ones are an exception:
# they are locks, whose writes the installed webhooks never send to the guard.
apiVersion: loopguard.dev/v1alpha1
kind: Policy
rules:
  # One refused renewal loses a lock. This one is client-go's, and Flink's.
  - name: leader-election
    match:
      hasFields: [metadata.annotations.control-plane.alpha.kubernetes.io/leader]
    exempt: true
  # A Flink job's own ConfigMap has no lock annotation, and a refusal fails a checkpoint.
  - name: flink
    match:
      resource: configmaps
      labels: {configmap-type: high-availability}
    exempt: true
  - name: patroni
    match:
      hasFields: [metadata.annotations.leader, metadata.annotations.renewTime]
    exempt: true
  # Patroni's labels are the user's choice. Its other ConfigMaps are known by the end of their name
  # together with an annotation that has no prefix.
  - name: patroni-config
    match:
      resource: configmaps
      name: "*-config"
      hasFields: [metadata.annotations.initialize]
    exempt: true
  - name: patroni-sync-and-switchover
    match:
      resource: configmaps
      name: ["*-sync", "*-failover"]
      hasFields: [metadata.annotations.leader]
    exempt: true
  - name: patroni-failover
    match:
      resource: configmaps
      name: "*-failover"
      hasFields: [metadata.annotations.member]
    exempt: true
  - name: werf
    match:
      hasFields: [metadata.annotations.lockgate.io/*]
    exempt: true
  - name: camel
    match:
      hasFields: [data.leader.pod.*]
    exempt: true
  - name: spring-cloud
    match:
      resource: configmaps
      hasFields: [data.leader.id.*]
    exempt: true

  # Argo CD gives up on a sync after a few refusals, and Flux fails a whole Kustomization.
  - name: argo-cd
    match:
      writer:
        - system:serviceaccount:*:*argocd*-application-controller
        - system:serviceaccount:*:*argo-cd*-application-controller
        - system:serviceaccount:*:argocd-manager
    requireKeeper: true
  - name: flux
    match:
      writer:
        - system:serviceaccount:*:kustomize-controller
        - system:serviceaccount:*:helm-controller
        - system:serviceaccount:*:flux-applier
        - system:serviceaccount:flux-system:*
    requireKeeper: true

  - name: platform
    match:
      namespace: [kube-*, openshift-*]
    mode: audit
