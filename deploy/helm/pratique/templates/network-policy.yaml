apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "pratique.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "pratique.labels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: hosts}]
      from:
        - podSelector:
            matchLabels: {{- include "pratique.labels" . | nindent 14 }}
        {{- with .Values.networkPolicy.hostsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- with .Values.networkPolicy.consoleFrom }}
    - ports: [{port: console}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - podSelector:
            matchLabels: {{- include "pratique.labels" $ | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
