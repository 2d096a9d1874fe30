# No selector names the API server on every platform, so this limits ports only. Add `from` and
# `to` with your control plane's addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: loopguard
  namespace: loopguard
  labels:
    app.kubernetes.io/name: loopguard
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: loopguard
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: 8443
    - ports:
        - port: 8080
    # Standbys pass their reviews to the leader.
    - ports:
        - port: 8443
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: loopguard
  egress:
    - ports:
        - port: 443
        - port: 6443
    # AKS can give pods the API server's name in place of its address.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports:
        - port: 8443
      to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: loopguard
