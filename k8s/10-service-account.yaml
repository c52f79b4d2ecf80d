# The pods' identity, for a cloud role.
# Written by `make manifests`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainer
  namespace: trainer
automountServiceAccountToken: false
