apiVersion: v2
name: loopguard
description: Finds and stops controllers that fight over ConfigMaps and Secrets
type: application
version: 0.2.0
appVersion: 0.2.0
# The -0 admits providers' versions, such as 1.23.17-eks-a5565ad.
kubeVersion: ">=1.23.0-0"
keywords: [admission, webhook, controller, configmap, secret]
