apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sandtrail
  namespace: sandtrail
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sandtrail
  # Recorders run on the node, so they outlive this pod.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0 # a home has one daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sandtrail
      annotations:
        kubectl.kubernetes.io/default-container: daemon
    spec:
      nodeSelector:
        sandtrail/record: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      automountServiceAccountToken: false # names come from containerd, not from the API
      enableServiceLinks: false # a Service named sandtrail would set SANDTRAIL_* variables
      securityContext:
        runAsUser: 0 # the home is root's, as the recorders are
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: install
          image: sandtrail
          command: [install-runtime, /opt/sandtrail-node]
          env: &node
            - name: SANDTRAIL_HOME
              value: &home /var/lib/sandtrail-node # the same path in this pod and on the node
            - name: SANDTRAIL_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts: &mounts
            - {name: home, mountPath: *home}
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: daemon
          image: sandtrail
          args: [serve]
          env: *node
          envFrom:
            - secretRef: {name: sandtrail, optional: true} # such as SANDTRAIL_CLICKHOUSE_URL
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: home
          hostPath: {path: *home, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
