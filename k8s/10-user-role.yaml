# What submit, status, logs, scale and cancel need.
# Written by `make manifests`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainer-user
  namespace: trainer
rules:
- apiGroups: [kubeflow.org]
  resources: [mpijobs]
  verbs: [create, delete, get, list, patch]
- apiGroups: ['']
  resources: [events, pods, pods/log, resourcequotas]
  verbs: [get, list]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [create, patch]
