apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "pratique.labels" . | nindent 4 }}
data:
  pratique.yaml: {{ required "Give the settings: --set-file settings=pratique.yaml" .Values.settings | toJson }}
