apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: sandtrail
handler: sandtrail # the runtime in containerd.toml
scheduling:
  nodeSelector:
    sandtrail/record: "true"
