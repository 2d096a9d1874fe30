{{- $ports := .Values.containerPorts }}
{{- if eq (int $ports.webhook) (int $ports.admin) }}
  {{- fail "containerPorts.webhook and containerPorts.admin must differ" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "loopguard.metadata" (list "loopguard" .) }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      {{- /* On the host's network a new pod may have no node until an old one frees its ports. */}}
      maxSurge: {{ if .Values.hostNetwork }}0{{ else }}1{{ end }}
      maxUnavailable: {{ if .Values.hostNetwork }}1{{ else }}0{{ end }}
  selector:
    matchLabels:
      {{- include "loopguard.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "loopguard.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: loopguard
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      {{- $ours := dict "matchLabels" (include "loopguard.selector" $ | fromYaml) }}
      topologySpreadConstraints:
        {{- range . }}
        {{- list (set (deepCopy .) "labelSelector" (default $ours .labelSelector)) | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: loopguard
          image: {{ include "loopguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen=[::]:{{ $ports.webhook }}
            - --admin-listen=[::]:{{ $ports.admin }}
            - --tls-cert=/etc/loopguard/tls/tls.crt
            - --tls-key=/etc/loopguard/tls/tls.key
            - --policy=/etc/loopguard/policy/policy.yaml
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if .Values.tls.clientCAConfigMap }}
            - --client-ca=/etc/loopguard/client-ca/ca.crt
            {{- end }}
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: LOOPGUARD_MODE
              value: {{ .Values.mode }}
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
              value: "[$(POD_IP)]:{{ $ports.webhook }}"
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: webhook
              containerPort: {{ $ports.webhook }}
            - name: admin
              containerPort: {{ $ports.admin }}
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
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: tls
              mountPath: /etc/loopguard/tls
              readOnly: true
            - name: policy
              mountPath: /etc/loopguard/policy
              readOnly: true
            {{- if .Values.tls.clientCAConfigMap }}
            - name: client-ca
              mountPath: /etc/loopguard/client-ca
              readOnly: true
            {{- end }}
      volumes:
        - name: tls
          secret:
            secretName: {{ default "loopguard-tls" .Values.tls.existingSecret | quote }}
        - name: policy
          configMap:
            name: loopguard-policy
        {{- with .Values.tls.clientCAConfigMap }}
        - name: client-ca
          configMap:
            name: {{ quote . }}
        {{- end }}
