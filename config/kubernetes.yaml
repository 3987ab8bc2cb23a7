# One broker with a volume. It needs the secret `leveret`, with the keys `username` and `password`.
apiVersion: v1
kind: Service
metadata:
  name: leveret
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: leveret
  ports:
    - { name: amqp, port: 5672 }
    - { name: http, port: 15672 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leveret
spec:
  serviceName: leveret
  # Brokers do not form a cluster: a second replica would have queues of its own.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: leveret
  template:
    metadata:
      labels:
        app.kubernetes.io/name: leveret
    spec:
      automountServiceAccountToken: false
      # Service links would set variables that begin with LEVERET_ or RABBITMQ_, which the broker reads as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: leveret
          # The name under which you pushed the image.
          image: registry.example.com/leveret:0.1.0
          env:
            - name: RABBITMQ_DEFAULT_USER
              valueFrom:
                secretKeyRef: { name: leveret, key: username }
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom:
                secretKeyRef: { name: leveret, key: password }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: http, containerPort: 15672 }
          readinessProbe:
            exec:
              command: [rabbitmq-diagnostics, -q, check_running]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/rabbitmq }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
