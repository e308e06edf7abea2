# SPDX-License-Identifier: MIT
# Disaggregated serving with prefix reuse, on the nodes that are labelled netpath=true:
#
#   client -> router -> prefiller :8100 <--+
#                |         :7200           +--> stores :7070
#                |           | KV          |
#                +-----> decoder :8200 <---+
#
# Build the two images of the Containerfile, push them, and name them below. Then:
#
#   kubectl label node NODE... netpath=true
#   kubectl apply -k .
#   kubectl -n netpath create secret generic netpath \
#     --from-literal=secret="$(openssl rand -hex 32)" \
#     --from-literal=api-key="$(openssl rand -hex 32)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: netpath
images:
  - name: netpath
    newName: registry.example/netpath
    newTag: latest
  - name: netpath-vllm
    newName: registry.example/netpath-vllm
    newTag: latest
resources:
  - namespace.yaml
  - agent.yaml
  - store.yaml
  - prefiller.yaml
  - decoder.yaml
  - router.yaml
patches:
  - path: every-pod.yaml
    target:
      kind: DaemonSet|StatefulSet|Deployment
  - path: vllm-pod.yaml
    target:
      kind: Deployment
      name: prefiller|decoder
