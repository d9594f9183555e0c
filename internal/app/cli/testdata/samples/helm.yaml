---
# Source: shop/templates/networkpolicy.yaml
# (disabled)
---
# Source: shop/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: release-name-shop
automountServiceAccountToken: true
---
# Source: shop/charts/postgresql/templates/secrets.yaml
apiVersion: v1
kind: Secret
metadata:
  name: release-name-postgresql
  namespace: "default"
  annotations:
type: Opaque
data:
  postgres-password: "bm90LXJlYWw="
  # The replication password is only set with replicas.
---
# Source: shop/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: release-name-shop
spec:
  type: LoadBalancer
  ports:
    - port: 80
      targetPort: http
      protocol: TCP
      name: http
      nodePort: null
  selector:
    app.kubernetes.io/name: shop
---
# Source: shop/charts/postgresql/templates/svc-headless.yaml
apiVersion: v1
kind: Service
metadata:
  name: release-name-postgresql-hl
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: tcp-postgresql, port: 5432, targetPort: tcp-postgresql}
  selector:
    app.kubernetes.io/name: postgresql
---
# Source: shop/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: release-name-shop
  labels:
    helm.sh/chart: shop-0.1.0
    app.kubernetes.io/version: "1.16.0"
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: shop
  template:
    metadata:
      annotations:
        checksum/config: 01ba4719c80b6fe911b091a7c05124b64eeece964e09c058ef8f9805daca546b
      labels:
        app.kubernetes.io/name: shop
    spec:
      serviceAccountName: release-name-shop
      securityContext:
        {}
      nodeSelector:
        kubernetes.io/os: linux
      imagePullSecrets:
        - name: absent
      containers:
        - name: shop
          securityContext:
            {}
          image: "nginx:1.16.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: DB_PASSWORD
              valueFrom:
                secretKeyRef: {name: release-name-postgresql, key: password}
            - name: EMPTY
              value:
          envFrom:
          ports:
            - name: http
              containerPort: 8080
              protocol: TCP
          livenessProbe:
            httpGet: {path: /, port: http}
          resources:
            {}
---
# Source: shop/templates/worker.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: release-name-worker}
spec:
  replicas: 0
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      containers: [{name: worker, image: "worker:1"}]
---
# Source: shop/templates/exporter-windows.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: release-name-exporter}
spec:
  selector: {matchLabels: {app: exporter}}
  template:
    metadata: {labels: {app: exporter}}
    spec:
      nodeSelector: {kubernetes.io/os: windows}
      containers: [{name: exporter, image: "exporter:1"}]
---
# Source: shop/charts/postgresql/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: release-name-postgresql
spec:
  replicas: 1
  serviceName: release-name-postgresql-hl
  updateStrategy:
    rollingUpdate: {}
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: postgresql
  template:
    metadata:
      name: release-name-postgresql
      labels:
        app.kubernetes.io/name: postgresql
    spec:
      automountServiceAccountToken: false
      affinity:
        podAffinity:
          
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - podAffinityTerm: {topologyKey: kubernetes.io/hostname}
              weight: 1
        nodeAffinity:
          
      securityContext:
        fsGroup: 1001
        fsGroupChangePolicy: Always
        supplementalGroups: []
        sysctls: []
      hostNetwork: false
      containers:
        - name: postgresql
          image: docker.io/library/postgres:17
          securityContext:
            capabilities: {drop: [ALL]}
            seLinuxOptions: {}
            seccompProfile: {type: RuntimeDefault}
          ports:
            - {name: tcp-postgresql, containerPort: 5432}
          resources:
            limits: {cpu: 150m, ephemeral-storage: 2Gi, memory: 192Mi}
          volumeMounts:
            - {name: dshm, mountPath: /dev/shm}
            - {name: data, mountPath: /var/lib/postgresql}
      volumes:
        - name: dshm
          emptyDir: {medium: Memory}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: ["ReadWriteOnce"]
        resources: {requests: {storage: "8Gi"}}
---
# Source: shop/templates/migrate.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: release-name-shop
  annotations:
    "helm.sh/hook": post-install,post-upgrade
spec:
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: "shop:1"}]
---
# Source: shop/templates/tests/test-connection.yaml
apiVersion: v1
kind: Pod
metadata:
  name: "release-name-shop-test-connection"
  annotations:
    "helm.sh/hook": test
spec:
  containers:
    - {name: wget, image: busybox, command: ['wget'], args: ['release-name-shop:80']}
  restartPolicy: Never
