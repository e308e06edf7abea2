# SPDX-License-Identifier: MIT
# What all pods share. kustomization.yaml says where it applies; the kind and name here do not.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-pod
spec:
  template:
    spec:
      nodeSelector:
        netpath: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      automountServiceAccountToken: false
      # A Service named "vllm" would set VLLM_PORT, at which vLLM stops.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 4000
        runAsGroup: 4000
        seccompProfile:
          type: RuntimeDefault
