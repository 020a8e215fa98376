# A namespace for Qubicle's pods. Whoever has the role can enter every pod in it, so give each
# person or trusted team a namespace of their own: change the namespace and the binding's subject.
apiVersion: v1
kind: Namespace
metadata:
  name: qubicle
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# With no rules, this denies all traffic in both directions. kubectl exec does not use the pod's network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: qubicle
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: run-agents
  namespace: qubicle
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: run-agents
  namespace: qubicle
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: run-agents
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: qubicle-users
