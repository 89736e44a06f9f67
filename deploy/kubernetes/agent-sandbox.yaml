# An example for the agent-sandbox controller. Its record is default.coder.agent.
apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata:
  name: coder
  namespace: default
spec:
  podTemplate:
    spec:
      runtimeClassName: sandtrail
      containers:
        - name: agent
          image: python:3.13-slim
          command: [sleep, infinity]
