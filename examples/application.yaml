# A whole application: three nginx replicas serve a page made from PostgreSQL and
# Redis, once a Job has migrated the database. This needs Linux and the backend
# oci; `keelet check --host` says what this machine lacks.
#
#   keelet run examples/application.yaml
#   curl http://127.0.0.1:30080
#
# Change TITLE while it runs: the replicas are replaced, and no request fails.
# The data outlives each run, until `keelet claims rm data-db-0 data-cache-0`.
apiVersion: v1
kind: Service
metadata: {name: site}
spec:
  type: NodePort
  selector: {app: site}
  ports:
    - {port: 80, targetPort: http, nodePort: 30080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: site}
spec:
  replicas: 3
  selector:
    matchLabels: {app: site}
  template:
    metadata:
      labels: {app: site}
    spec:
      # A shell that is stopped before it has set its trap ignores the signal.
      terminationGracePeriodSeconds: 5
      initContainers:
        - name: query
          image: postgres:15
          command: [sh, -ec]
          args:
            - |
              trap 'exit 1' TERM
              until psql -Atc 'select note from migrations order by id' >/page/rows 2>/dev/null; do sleep 0.5; done
              { echo "$TITLE"; cat /page/rows; } >/page/index.html
          env:
            - {name: TITLE, value: First edition}
          envFrom:
            - secretRef: {name: db-login}
          volumeMounts:
            - {name: page, mountPath: /page}
        - name: count
          image: redis:7
          command: [sh, -ec]
          args:
            - |
              trap 'exit 1' TERM
              until number=$(redis-cli -e -h cache incr replicas 2>/dev/null); do sleep 0.5; done
              echo "Replica number $number" >>/page/index.html
          volumeMounts:
            - {name: page, mountPath: /page}
      containers:
        - name: nginx
          image: nginx:1
          ports:
            - {name: http, containerPort: 80}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 2
          volumeMounts:
            - {name: page, mountPath: /usr/share/nginx/html}
      volumes:
        - {name: page, emptyDir: {}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: psql
          image: postgres:15
          command: [sh, -ec]
          args:
            - |
              trap 'exit 1' TERM
              until pg_isready -q; do sleep 0.5; done
              psql -c "create table if not exists migrations (id serial, note text);
                insert into migrations (note) values ('Migrated at ' || now())"
          envFrom:
            - secretRef: {name: db-login}
---
apiVersion: v1
kind: Secret
metadata: {name: db-login}
stringData: {PGHOST: db, PGUSER: postgres, PGPASSWORD: only-an-example}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  ports:
    - port: 5432
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: postgres
          image: postgres:15
          env:
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: db-login, key: PGPASSWORD}
          readinessProbe:
            exec:
              command: [pg_isready, -q, -h, 127.0.0.1]
            periodSeconds: 2
            timeoutSeconds: 10
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: cache}
spec:
  selector: {app: cache}
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache}
spec:
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers:
        - name: redis
          image: redis:7
          args: [redis-server, --appendonly, "yes", --protected-mode, "no"]
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 2
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
