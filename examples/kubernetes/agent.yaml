# SPDX-License-Identifier: MIT
# The agent sets up a node's NICs for devmem, so that the vLLM pods need no capabilities.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: netpath-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netpath-agent
    spec:
      hostNetwork: true
      # Restoring a NIC can restart it.
      terminationGracePeriodSeconds: 90
      containers:
        - name: agent
          image: netpath
          # A NIC's other traffic pauses when a worker starts or stops receiving on it. To spare
          # some NICs, name the others with --dev.
          command: [netpath, agent, --allow-group=4000]
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            # Kubernetes gives added capabilities only to root.
            runAsNonRoot: false
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, BPF, PERFMON]
          volumeMounts:
            - name: run
              mountPath: /run/netpath
      volumes:
        # The journal must outlast the pod, so that the next one can repair after a crash.
        - name: run
          hostPath:
            path: /run/netpath
            type: DirectoryOrCreate
