# SPDX-License-Identifier: MIT
apiVersion: v1
kind: Namespace
metadata:
  name: netpath
  labels:
    # No other level admits the host's network or the agent's folder.
    pod-security.kubernetes.io/enforce: privileged
