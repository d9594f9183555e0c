# Each item is a valid object, but for its pod or template, which the generator adds.
- {apiVersion: v1, kind: Pod, metadata: {name: web}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, labels: {team: a}}
  spec: {replicas: 2, selector: {matchLabels: {app: web}}}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: web}
  spec: {selector: {matchExpressions: [{key: app, operator: In, values: [web]}]}}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: web}
  spec:
    serviceName: web
    ordinals: {start: 1}
    selector: {matchLabels: {app: web}}
    template: {spec: {containers: [{name: app, volumeMounts: [{name: data, mountPath: /data}]}]}}
    volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
- apiVersion: batch/v1
  kind: Job
  metadata: {name: web}
  spec: {backoffLimit: 2, parallelism: 1, completions: 1, activeDeadlineSeconds: 60, template: {spec: {restartPolicy: Never}}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    minReadySeconds: 5
    progressDeadlineSeconds: 60
    selector: {matchLabels: {app: web}}
    strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: web}
  spec: {replicas: 2, minReadySeconds: 5, selector: {matchLabels: {app: web}}}
- apiVersion: v1
  kind: ReplicationController
  metadata: {name: web}
  spec: {replicas: 2, selector: {app: web}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: web}
  spec:
    completionMode: Indexed
    completions: 5
    backoffLimitPerIndex: 1
    maxFailedIndexes: 2
    successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 2}]}
    podFailurePolicy:
      rules:
      - {action: FailIndex, onExitCodes: {containerName: app, operator: In, values: [1, 42]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
    template: {spec: {restartPolicy: Never}}
