apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "pratique.labels" . | nindent 4 }}
spec:
  selector: {{- include "pratique.labels" . | nindent 4 }}
  ports:
    - {name: hosts, port: 8750, targetPort: hosts}
    - {name: console, port: 8751, targetPort: console}
