# An example for the agent-sandbox controller's extensions: a warm pool, and a claim on it.
# A record is named after the pool, as in default.coders-x7k2p.agent, and begins before the claim.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: coder
  namespace: default
spec:
  podTemplate:
    # To apply policies/strict.toml of the node's home:
    # metadata:
    #   annotations: {sandtrail.policy: strict}
    spec:
      runtimeClassName: sandtrail
      containers:
        - name: agent
          image: python:3.13-slim
          command: [sleep, infinity]
          workingDir: /workspace
          volumeMounts:
            - {name: workspace, mountPath: /workspace} # a volume has diff and restore
      volumes:
        - name: workspace
          emptyDir: {}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: coders
  namespace: default
spec:
  replicas: 2
  sandboxTemplateRef:
    name: coder
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  name: task-1
  namespace: default
spec:
  warmPoolRef:
    name: coders
