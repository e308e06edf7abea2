# SPDX-License-Identifier: MIT
# It reads a prompt's KV from a prefiller, and answers. vllm-pod.yaml has the rest of the pod.
apiVersion: v1
kind: Service
metadata:
  name: decoder
spec:
  selector:
    app.kubernetes.io/name: netpath-decoder
  ports:
    - name: http
      port: 8200
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: decoder
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: netpath-decoder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netpath-decoder
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8200"
        prometheus.io/path: /metrics
    spec:
      containers:
        - name: vllm
          args:
            - --port=8200
            - --kv-transfer-config
            - >-
              {"kv_connector": "NetpathConnector", "kv_connector_module_path": "netpath.vllm",
              "kv_role": "kv_consumer",
              "kv_connector_extra_config": {"stores": ["store:7070"]}}
          ports:
            - name: http
              containerPort: 8200
