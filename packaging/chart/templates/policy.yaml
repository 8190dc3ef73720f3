apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  policy.yaml: {{ kindIs "string" .Values.policy | ternary .Values.policy (toYaml .Values.policy) | toJson }}
  {{- range $name, $text := .Values.files }}
  {{ toJson $name }}: {{ toJson $text }}
  {{- end }}
