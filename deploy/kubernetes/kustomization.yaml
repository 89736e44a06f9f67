apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - runtimeclass.yaml
  - daemonset.yaml
images:
  - name: sandtrail
    newName: sandtrail # where you pushed the image
    newTag: 0.1.0
