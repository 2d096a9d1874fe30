apiVersion: apps/v1
kind: Deployment
metadata:
  name: loopguard
  namespace: loopguard
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: loopguard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: loopguard
        # The API server is in no mesh, and a sidecar would make every peer look like loopback.
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: loopguard
      # The variables of a Service named loopguard would start with LOOPGUARD_, as the flags' do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: loopguard
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: loopguard
      # No runAsUser or fsGroup: OpenShift assigns its own, and the image runs under any.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: loopguard
          image: loopguard
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --listen=[::]:8443
            - --admin-listen=[::]:8080
            - --tls-cert=/etc/loopguard/tls/tls.crt
            - --tls-key=/etc/loopguard/tls/tls.key
            - --policy=/etc/loopguard/policy/policy.yaml
            - --log-format=json
            - --log-level=info
          env:
            - name: LOOPGUARD_MODE
              value: audit
            - name: LOOPGUARD_WEBHOOK_CONFIGURATION
              value: loopguard
            - name: LOOPGUARD_REPLICA
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: LOOPGUARD_ADVERTISE
              value: "[$(POD_IP)]:8443"
          ports:
            - name: webhook
              containerPort: 8443
            - name: admin
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /livez
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # No CPU limit: a throttled webhook delays every write.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 384Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          # Whole folders, since the kubelet never updates a subPath mount.
          volumeMounts:
            - name: tls
              mountPath: /etc/loopguard/tls
              readOnly: true
            - name: policy
              mountPath: /etc/loopguard/policy
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: loopguard-tls
        # You create this ConfigMap. No manifest here holds it, so that no apply can reset it.
        # Without it the guard only audits.
        - name: policy
          configMap:
            name: loopguard-policy
            optional: true
