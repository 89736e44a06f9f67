apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: sandtrail
handler: sandtrail # the runtime in the containerd.toml that the DaemonSet leaves on each node
scheduling:
  nodeSelector:
    sandtrail/record: "true"
