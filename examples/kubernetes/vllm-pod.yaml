# SPDX-License-Identifier: MIT
# What the prefiller and the decoder share. They must serve the same model in the same way.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm-pod
spec:
  # A new pod may need the old one's GPU and ports.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    spec:
      # Devmem needs the NIC itself.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: vllm
          image: netpath-vllm
          command:
            - vllm
            - serve
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - --host=$(VLLM_HOST_IP)
            # The receive pools are GPU memory that vLLM does not know of.
            - --gpu-memory-utilization=0.85
          env:
            # The connector listens here too.
            - name: VLLM_HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: NETPATH_SECRET
              valueFrom:
                secretKeyRef:
                  name: netpath
                  key: secret
            # No NetworkPolicy guards a port on the host's network.
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef:
                  name: netpath
                  key: api-key
          # It downloads the model first.
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: agent
              mountPath: /run/netpath/agent
              readOnly: true
            - name: home
              mountPath: /home/netpath
            - name: shm
              mountPath: /dev/shm
      volumes:
        # The pod waits until the agent has made this. The folder above it is for root alone.
        - name: agent
          hostPath:
            path: /run/netpath/agent
            type: Directory
        # The model and compiled kernels. With a claim here, they outlast the pod.
        - name: home
          emptyDir: {}
        - name: shm
          emptyDir:
            medium: Memory
