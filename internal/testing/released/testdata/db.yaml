apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}}]
  template:
    metadata: {labels: {app: db}}
    spec:
      runtimeClassName: host
      volumes: [{name: more, persistentVolumeClaim: {claimName: only-named}}]
      containers:
      - name: app
        image: none
        command: [sh, -c, "trap 'exit 0' TERM; echo run >>data/runs; mkdir -p more/sub; echo kept >>more/sub/file; echo has run $(grep -c . data/runs) times; sleep 300 & wait"]
        volumeMounts: [{name: data, mountPath: /data}, {name: more, mountPath: /more}]
