# These come after your own rules. For each setting the first matching rule that has it wins, so a
# rule of yours overrides one of these by setting the same thing.
apiVersion: loopguard.dev/v1alpha1
kind: Policy
rules:
  # The locks come first. No rule of yours can override them, since the installed webhooks never
  # send their writes to the guard.
  #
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
  # Flink 2 has dropped that label. The name tells these from a cluster's settings.
  - name: flink-2
    match:
      resource: configmaps
      name: "*-config-map"
      labels: {type: flink-native-kubernetes}
    exempt: true
  - name: kubeblocks
    match:
      hasFields: [metadata.annotations.leader, metadata.annotations.renew-time]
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
  # Workers of OpenTofu or Terraform take turns at a state under a Lease, and a refusal loses it. It
  # is known by its name, since audit logs have no Secret's labels.
  - name: terraform-state
    match:
      resource: secrets
      name: tfstate-*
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
  # Either may impersonate a tenant's account, and then only its field manager tells.
  - name: gitops-as-a-tenant
    match:
      fieldManager: [argocd-controller, kustomize-controller, helm-controller]
    requireKeeper: true
  # Helm does not try again, and a release whose record stays pending takes no more upgrades.
  - name: helm-releases
    match:
      resource: [configmaps, secrets]
      name: sh.helm.release.v1.*
    requireKeeper: true

  - name: platform
    match:
      namespace: [kube-*, openshift-*]
    mode: audit

  # Kubernetes' own routine goes back and forth all day, and is no loop.
  - name: routine
    match:
      resource:
        - leases.coordination.k8s.io
        - events.v1
        - events.events.k8s.io
        - writeloops.loopguard.dev
    exempt: true
  - name: routine-endpoints
    match:
      resource: [endpoints, endpointslices.discovery.k8s.io]
    exempt: true
  - name: routine-status
    match:
      resource:
        - pods
        - nodes
        - "*.apps"
        - "*.batch"
        - replicationcontrollers
        - horizontalpodautoscalers
        - poddisruptionbudgets
        - resourcequotas.v1
      field: [$.status, $.status.*]
    exempt: true
  # A ReplicaSet only echoes what is done to its Deployment.
  - name: routine-replica-sets
    match:
      resource: replicasets.apps
      field: [$.spec.replicas, metadata.annotations.deployment.kubernetes.io/*]
    exempt: true
  # Jobs and rollouts make Pods under new names for as long as they run, and each rollout of a
  # StatefulSet makes them under their old names.
  - name: routine-pods
    match:
      resource: pods
    thresholds: {createsPerSecond: 100, recreateRounds: 30}
  # These only count the changes of a spec.
  - name: routine-generations
    match:
      field:
        - $.status.observedGeneration
        - $.status.*.observedGeneration
        - metadata.annotations.deprecated.daemonset.template.generation
    exempt: true
  # Each member keeps its state, its place in the log and its role on its own Pod. The role's label
  # is the user's choice, and goes away during each restart.
  - name: patroni-members
    match:
      resource: pods
      hasFields: [metadata.annotations.status]
      field: [metadata.annotations.status, metadata.labels.*role]
    exempt: true
  # Its pods take turns at a lock on their DaemonSet, and each marks the Node that it reboots.
  - name: kured
    match:
      resource: [daemonsets.apps, nodes]
      field: [metadata.annotations.weave.works/kured-*]
    exempt: true
  # kopf notes each handler's progress on the object, and clears that once it has handled a change.
  # It makes a note just before each retry too, which must not use up the handler's write limit.
  - name: kopf-progress
    match:
      onlyFields: [metadata.annotations.kopf.zalando.org/*]
    exemptAlone: true
    requireKeeper: true
  # An autoscaler goes up and down with the load.
  - name: routine-scaling
    match:
      onlyFields: [$.spec.replicas]
    exemptAlone: true

  # The time of a transition that moves without one is a fault at any rate: it wakes its own writer.
  - name: restamped-status
    match:
      onlyFields: [$.status.*.lastTransitionTime]
    thresholds: {churnWritesPerSecond: 12/min}
