{{- define "pratique.labels" -}}
app.kubernetes.io/name: pratique
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
