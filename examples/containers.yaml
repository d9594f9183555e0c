# Real containers: a web server with a volume claim, a Service that names it, and
# a Job that calls it. This needs Linux and crun or runc; `keelet check --host`
# says what else this machine lacks.
#
#   keelet run examples/containers.yaml
#
# The count of starts outlives each run, until `keelet claims rm data-web-0`.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 8080
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: web
spec:
  serviceName: web
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: httpd
          image: busybox:1.37
          command: [sh, -c]
          args:
            - |
              date >>/data/starts
              echo "Hello from $(hostname), start $(wc -l </data/starts)." >/data/index.html
              trap 'exit 0' TERM
              httpd -f -p 8080 -h /data & wait
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet: {port: 8080}
          resources:
            limits: {cpu: 500m, memory: 64Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Mi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: visit
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: wget
          image: busybox:1.37
          command: [sh, -c, "sleep 1; wget -q -O - http://web:8080"]
