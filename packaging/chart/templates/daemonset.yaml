{{- $labels := dict "app.kubernetes.io/name" "xdplimit" "app.kubernetes.io/instance" .Release.Name -}}
{{- $address := .Values.metrics.address -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      hostNetwork: true
      # For the guard to see the node's SSH sessions.
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      serviceAccountName: {{ .Release.Name }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.socketGroup }}
      # A member can give the socket to the group without CAP_CHOWN.
      securityContext:
        supplementalGroups: [{{ int64 . }}]
      {{- end }}
      containers:
        - name: agent
          image: {{ required "set image to where you pushed dist/image.tar" .Values.image | quote }}
          args: [agent]
          env:
            - {name: XDPLIMIT_INTERFACES, value: {{ join "," .Values.interfaces | required "set interfaces, as in --set interfaces=eth0" | quote }}}
            - {name: XDPLIMIT_POLICY, value: /etc/xdplimit/policy.yaml}
            - {name: XDPLIMIT_WATCH, value: "true"}
            - {name: XDPLIMIT_DAEMONSET, value: {{ quote .Release.Name }}}
            - {name: XDPLIMIT_LISTEN, value: {{ printf (contains ":" $address | ternary "[%s]:%v" "%s:%v") $address .Values.metrics.port | quote }}}
            # The runtimes' AppArmor profiles forbid writing below /sys/fs.
            - {name: XDPLIMIT_BPFFS, value: /bpf}
            {{- with .Values.socketGroup }}
            - {name: XDPLIMIT_SOCKET, value: /run/xdplimit/agent.sock}
            - {name: XDPLIMIT_SOCKET_GROUP, value: {{ int64 . | quote }}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          # A rollout stops at the first node whose new agent does not filter.
          readinessProbe:
            httpGet: {host: {{ quote $address }}, port: metrics, path: /healthz}
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if not .Values.seeIntoPods }}
            allowPrivilegeEscalation: false
            {{- end }}
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [BPF, NET_ADMIN, PERFMON{{ if .Values.seeIntoPods }}, SYS_ADMIN, SYS_PTRACE{{ end }}]
          volumeMounts:
            - {name: policy, mountPath: /etc/xdplimit, readOnly: true}
            - {name: bpf, mountPath: /bpf}
            - {name: state, mountPath: /var/lib/xdplimit}
            {{- if .Values.socketGroup }}
            - {name: socket, mountPath: /run/xdplimit}
            {{- end }}
      volumes:
        - {name: policy, configMap: {name: {{ .Release.Name }}}}
        - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/xdplimit, type: DirectoryOrCreate}}
        {{- if .Values.socketGroup }}
        - {name: socket, hostPath: {path: /run/xdplimit, type: DirectoryOrCreate}}
        {{- end }}
