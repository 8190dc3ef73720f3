# An agent that is told to stop asks whether its DaemonSet is still there. It may ask nothing else.
# It asks after an uninstall too, so these must outlast one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  annotations: {helm.sh/resource-policy: keep}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  annotations: {helm.sh/resource-policy: keep}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ .Release.Name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  annotations: {helm.sh/resource-policy: keep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
