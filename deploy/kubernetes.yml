# Two replicas, each with a volume for its spool. Set the image, and put your configuration in the ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pipe
data:
  pipe.hcl: |
    input "http" "events" {
      port = 8080
      path = "/events"
      spool { max_bytes = "8GiB" }
    }

    output "stdout" "log" {}

    pipe "record" {
      input = "events"
      action { output = "log" }
    }
---
apiVersion: v1
kind: Service
metadata:
  name: pipe
spec:
  selector: { app.kubernetes.io/name: pipe }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pipe
spec:
  serviceName: pipe
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: pipe }
  template:
    metadata:
      labels: { app.kubernetes.io/name: pipe }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9999"
    spec:
      # The preStop pause, the gateway's --shutdown-timeout of 25s, and time to close.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # Service links would add PIPE_* variables of their own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: pipe
          image: registry.example.com/pipe:0.1.0
          env:
            - { name: PIPE_DATA_DIR, value: /data }
            - { name: PIPE_LOG_FORMAT, value: json }
            - { name: PIPE_STATSD, value: "off" }
            - { name: PIPE_WATCH, value: "true" }
          # PIPE_ADMIN_TOKEN, and whatever the configuration reads with env().
          envFrom:
            - secretRef: { name: pipe, optional: true }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9999 }
          livenessProbe:
            httpGet: { path: /health, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /ready, port: admin }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Keeps accepting requests while the Service stops sending them.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/config, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: pipe }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pipe
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: pipe }
