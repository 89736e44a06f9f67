apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sandtrail
  namespace: sandtrail
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sandtrail
  # The recorders end with this pod, and running gVisor pods would go on unrecorded.
  # So drain a node, and only then delete its pod.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sandtrail
    spec:
      nodeSelector:
        sandtrail/record: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      automountServiceAccountToken: false # names come from the bundles, not from the API
      enableServiceLinks: false # a Service named sandtrail would set SANDTRAIL_* variables
      securityContext:
        runAsUser: 0 # containerd's bundles are root's
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: settings
          image: sandtrail
          command:
            - sh
            - -ec
            - |
              cd /etc/sandtrail-node
              sandtrail listen --socket /run/sandtrail-node/seccheck.sock --config >draft
              mv draft pod-init.json
              test -e runsc.toml ||
                printf '[runsc_config]\npod-init-config = "%s"\n' "$PWD/pod-init.json" >runsc.toml
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: home, mountPath: /var/lib/sandtrail}
            - {name: settings, mountPath: /etc/sandtrail-node}
      containers:
        # No liveness probe and no memory limit: either could kill every recorder of the node.
        - name: listen
          image: sandtrail
          args: [listen, --socket, /run/sandtrail-node/seccheck.sock, --bundles, /bundles/k8s.io]
          env:
            - &node-name
              name: SANDTRAIL_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          readinessProbe:
            exec:
              command: [test, -S, /run/sandtrail-node/seccheck.sock]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext: *confined
          volumeMounts:
            - {name: home, mountPath: /var/lib/sandtrail}
            - {name: socket, mountPath: /run/sandtrail-node}
            # With propagation, or this pod would keep ended containers' root file systems mounted.
            - {name: bundles, mountPath: /bundles, readOnly: true, mountPropagation: HostToContainer}
        - name: daemon
          image: sandtrail
          args: [serve]
          env:
            - *node-name
          envFrom:
            - secretRef: {name: sandtrail, optional: true} # SANDTRAIL_CONFIG
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext: *confined
          volumeMounts:
            - {name: home, mountPath: /var/lib/sandtrail}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: home
          hostPath: {path: /var/lib/sandtrail-node, type: DirectoryOrCreate}
        - name: settings
          hostPath: {path: /etc/sandtrail-node, type: DirectoryOrCreate}
        - name: socket
          hostPath: {path: /run/sandtrail-node, type: DirectoryOrCreate}
        - name: bundles
          hostPath: {path: /run/containerd/io.containerd.runtime.v2.task, type: Directory}
        - name: scratch
          emptyDir: {}
