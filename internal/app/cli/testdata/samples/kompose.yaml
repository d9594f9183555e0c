apiVersion: v1
items:
  - apiVersion: v1
    kind: Service
    metadata:
      annotations:
        kompose.cmd: kompose convert --stdout
        kompose.version: 1.26.0 (40646f47)
      creationTimestamp: null
      labels:
        io.kompose.service: redis
      name: redis
    spec:
      ports:
        - name: "6379"
          port: 6379
          targetPort: 6379
      selector:
        io.kompose.service: redis
    status:
      loadBalancer: {}
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      creationTimestamp: null
      name: redis
    spec:
      replicas: 1
      selector:
        matchLabels:
          io.kompose.service: redis
      strategy:
        type: Recreate
      template:
        metadata:
          creationTimestamp: null
          labels:
            io.kompose.network/shop-default: "true"
            io.kompose.service: redis
        spec:
          containers:
            - env:
                - name: FROM_THE_SHELL
              image: redis
              name: redis
              ports:
                - containerPort: 6379
                  hostPort: 6379
                  protocol: TCP
              resources:
                limits:
                  memory: "536870912"
                requests:
                  memory: 268435456e0
              volumeMounts:
                - mountPath: /data
                  name: redis-claim0
          restartPolicy: Always
          volumes:
            - name: redis-claim0
              persistentVolumeClaim:
                claimName: redis-claim0
    status: {}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      creationTimestamp: null
      name: redis-claim0
    spec:
      accessModes:
        - ReadWriteOnce
      resources:
        requests:
          storage: 100Mi
    status: {}
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata:
      name: shop-default
    spec:
      podSelector: {}
kind: List
metadata: {}
