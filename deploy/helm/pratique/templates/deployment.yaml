apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "pratique.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "pratique.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pratique.labels" . | nindent 8 }}
      annotations:
        # A replica reads the settings that it needs from its own file only at its start.
        checksum/settings: {{ .Values.settings | sha256sum }}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set variables such as PRATIQUE_PORT for each service.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: pratique
          image: {{ required "Name the image: --set image=…" .Values.image | quote }}
          args:
            - serve
            - --bind=0.0.0.0
            - --admin-bind=0.0.0.0
            - --port=8750
            - --admin-port=8751
            - --peer-url=http://$(POD_IP):8750
            - --linger=10
            - --grace=30
            - --json-logs
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: PRATIQUE_WORKSPACE, value: /workspace}
            - {name: PRATIQUE_KEYS, value: /keys/keys.json}
          envFrom:
            - secretRef: {name: {{ .Values.envSecret | quote }}}
          ports:
            - {name: hosts, containerPort: 8750}
            - {name: console, containerPort: 8751}
          startupProbe:
            httpGet: {path: /healthz, port: hosts}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: hosts}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: hosts}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: settings, mountPath: /workspace/pratique.yaml, subPath: pratique.yaml, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: workspace, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: settings
          configMap: {name: {{ .Release.Name | quote }}}
        - name: keys
          secret: {secretName: {{ .Values.keysSecret | quote }}, defaultMode: 0440}
