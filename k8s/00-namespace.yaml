# Where the jobs run.
# Written by `make manifests`.
apiVersion: v1
kind: Namespace
metadata:
  name: trainer
  labels:
    pod-security.kubernetes.io/enforce: restricted
