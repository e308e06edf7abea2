# SPDX-License-Identifier: MIT
# netpath agent on each node that is labelled netpath=true. A worker's pod needs hostNetwork,
# the group 4000, and the host's /run/netpath/agent mounted at the same path.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: netpath-agent
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: netpath-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netpath-agent
    spec:
      nodeSelector:
        netpath: "true"
      # The NICs are in the host's network namespace.
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      # Restoring a NIC can restart it.
      terminationGracePeriodSeconds: 90
      containers:
        - name: agent
          # Your own image: Debian with the netpath package.
          image: netpath
          imagePullPolicy: IfNotPresent
          command: [netpath, agent, --allow-group, "4000"]
          securityContext:
            runAsUser: 0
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
