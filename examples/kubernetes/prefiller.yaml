# SPDX-License-Identifier: MIT
# It computes prompts. vllm-pod.yaml has the rest of the pod.
apiVersion: v1
kind: Service
metadata:
  name: prefiller
spec:
  selector:
    app.kubernetes.io/name: netpath-prefiller
  ports:
    - name: http
      port: 8100
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefiller
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: netpath-prefiller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netpath-prefiller
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8100"
        prometheus.io/path: /metrics
    spec:
      containers:
        - name: vllm
          args:
            - --port=8100
            - --kv-transfer-config
            - >-
              {"kv_connector": "NetpathConnector", "kv_connector_module_path": "netpath.vllm",
              "kv_role": "kv_both",
              "kv_connector_extra_config": {"port": 7200, "stores": ["store:7070"]}}
          ports:
            - name: http
              containerPort: 8100
            # Decoders connect here, not through the Service. Each further rank takes the next port.
            - name: netpath
              containerPort: 7200
