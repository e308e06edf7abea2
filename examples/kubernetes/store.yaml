# SPDX-License-Identifier: MIT
# Stores that act as one. Clients name them all as "store:7070".
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  # A client spreads the blocks itself, so it needs each server's own address.
  clusterIP: None
  # It also does without a server that is down, and must know of it to keep deletions in force.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: netpath-store
  ports:
    - name: netpath
      port: 7070
    - name: metrics
      port: 7071
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  # Each needs a node of its own, for its ports.
  replicas: 3
  serviceName: store
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: netpath-store
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netpath-store
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7071"
        prometheus.io/path: /metrics
    spec:
      # Blocks that came through an overlay network could not land in a GPU by devmem. A store's
      # own end is in host memory, so it needs neither the agent nor a device.
      hostNetwork: true
      securityContext:
        fsGroup: 4000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: store
          image: netpath
          command:
            - netpath
            - store
            - serve
            - --dir=/var/lib/netpath
            # Puts in progress need room on the volume beyond this.
            - --capacity=80Gi
            - --listen=[$(POD_IP)]:7070
            - --http=[$(POD_IP)]:7071
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: NETPATH_SECRET
              valueFrom:
                secretKeyRef:
                  name: netpath
                  key: secret
          ports:
            - name: netpath
              containerPort: 7070
            - name: metrics
              containerPort: 7071
          # It reads its whole catalog before it answers.
          startupProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: blocks
              mountPath: /var/lib/netpath
  volumeClaimTemplates:
    - metadata:
        name: blocks
      spec:
        # Name a storageClassName of local NVMe drives here, if the cluster has one.
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
