# SPDX-License-Identifier: MIT
# Clients come here. It is examples/vllm/router.py, which passes their API key on.
apiVersion: v1
kind: Service
metadata:
  name: router
spec:
  selector:
    app.kubernetes.io/name: netpath-router
  ports:
    - name: http
      port: 8000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: netpath-router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netpath-router
    spec:
      containers:
        - name: router
          image: netpath-vllm
          # It connects anew for each request, so the Services spread those over their replicas.
          command:
            - python3
            - /usr/local/share/netpath/router.py
            - --prefill=http://prefiller:8100
            - --decode=http://decoder:8200
            # All addresses, of IPv4 and IPv6.
            - --host=
            - --port=8000
          env:
            # The image would ask for all of the node's GPUs.
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            tcpSocket: {port: http}
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
