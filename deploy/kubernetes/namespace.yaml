apiVersion: v1
kind: Namespace
metadata:
  name: sandtrail
  labels:
    pod-security.kubernetes.io/enforce: privileged # the only level that allows hostPath
