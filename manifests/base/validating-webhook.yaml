apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: loopguard
  labels:
    app.kubernetes.io/name: loopguard
  annotations:
    # From the serving certificate, not the CA: renewing a CA does not reissue what it signed.
    cert-manager.io/inject-ca-from: loopguard/loopguard
    # AKS would otherwise rewrite namespaceSelector.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: validate.loopguard.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    timeoutSeconds: 1
    sideEffects: NoneOnDryRun
    # Set no path. The guard fills in a secret one.
    clientConfig:
      service:
        namespace: loopguard
        name: loopguard
        port: 443
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps, secrets]
        operations: [CREATE, UPDATE, DELETE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [loopguard, kube-system]
        - key: loopguard.dev/ignore
          operator: NotIn
          values: ["true"]
    matchConditions:
      # Generated from the exempt rules of the built-in policy. A create has no oldObject, a
      # delete has no object, and either may lack any map. An error would silently skip the webhook.
      - name: not-a-lock
        expression: |
          ![object, oldObject].exists(o, o != null && (
            has(o.metadata.annotations) && 'control-plane.alpha.kubernetes.io/leader' in o.metadata.annotations ||
            has(o.metadata.labels) && 'configmap-type' in o.metadata.labels &&
              o.metadata.labels['configmap-type'] == 'high-availability' &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.labels) && 'type' in o.metadata.labels &&
              o.metadata.labels['type'] == 'flink-native-kubernetes' &&
              has(o.metadata.name) && o.metadata.name.endsWith('-config-map') &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && 'leader' in o.metadata.annotations &&
              has(o.metadata.annotations) && 'renew-time' in o.metadata.annotations ||
            has(o.metadata.annotations) && 'leader' in o.metadata.annotations &&
              has(o.metadata.annotations) && 'renewTime' in o.metadata.annotations ||
            has(o.metadata.annotations) && 'initialize' in o.metadata.annotations &&
              has(o.metadata.name) && o.metadata.name.endsWith('-config') &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && 'leader' in o.metadata.annotations &&
              has(o.metadata.name) && (o.metadata.name.endsWith('-sync') || o.metadata.name.endsWith('-failover')) &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && 'member' in o.metadata.annotations &&
              has(o.metadata.name) && o.metadata.name.endsWith('-failover') &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.annotations) && size(o.metadata.annotations) <= 1000 &&
              o.metadata.annotations.exists(key, key.startsWith('lockgate.io/')) ||
            has(o.data) && type(o.data) == map && size(o.data) <= 1000 &&
              o.data.exists(key, key.startsWith('leader.pod.')) ||
            has(o.data) && type(o.data) == map && size(o.data) <= 1000 &&
              o.data.exists(key, key.startsWith('leader.id.')) &&
              request.resource.resource == 'configmaps' ||
            has(o.metadata.name) && o.metadata.name.startsWith('tfstate-') &&
              request.resource.resource == 'secrets'))
