apiVersion: apps/v1
kind: Deployment
metadata: {name: stuck}
spec:
  selector: {matchLabels: {app: a}}
  minReadySeconds: 5
  progressDeadlineSeconds: 5 #! error: spec.progressDeadlineSeconds: must be more than minReadySeconds
  strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}} #! error: spec.strategy.rollingUpdate.maxUnavailable: must not be 0 when maxSurge is 0
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: a}}
  podManagementPolicy: Paralel #! error: spec.podManagementPolicy: "Paralel" is invalid: must be one of OrderedReady, Parallel; did you mean "Parallel"?
  updateStrategy: {rollingUpdate: {maxUnavailable: "2"}} #! error: spec.updateStrategy.rollingUpdate.maxUnavailable: "2" is neither a number without quotes nor a percentage such as 25%
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec:
  completionMode: Indexed
  completions: 3
  maxFailedIndexes: 1 #! error: spec.maxFailedIndexes: needs backoffLimitPerIndex
  successPolicy: {rules: [{succeededIndexes: 1-3}]} #! error: spec.successPolicy.rules[0].succeededIndexes: "1-3" is not a rising list of indexes below 3, such as 0,2-4
  podFailurePolicy:
    rules:
    - {action: FailJob} #! error: spec.podFailurePolicy.rules[0]: needs exactly one of onExitCodes, onPodConditions
    - {action: Ignore, onExitCodes: {operator: In, values: [0]}} #! error: spec.podFailurePolicy.rules[1].onExitCodes.values: must not have 0 with the operator In
  template: {spec: {restartPolicy: OnFailure, containers: [{name: a, image: a}]}} #! error: spec.template.spec.restartPolicy: must be Never with a podFailurePolicy
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 25 * * *" #! error: spec.schedule: "0 25 * * *" is not a schedule such as "*/5 * * * *" or @hourly: end of range (25) above maximum (23): 25
  timeZone: Europe/Atlantis #! error: spec.timeZone: "Europe/Atlantis" is not a time zone such as Europe/Paris or UTC
  jobTemplate:
    spec:
      successPolicy: {} #! error: spec.jobTemplate.spec.successPolicy: needs completionMode: Indexed
      template: {spec: {containers: [{name: a, image: a}]}} #! error: spec.jobTemplate.spec.template.spec.restartPolicy: must be Never or OnFailure in a Job
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: zoned}
spec:
  schedule: TZ=UTC #! error: spec.schedule: must not have TZ or CRON_TZ; use spec.timeZone
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: empty}
spec: {replicas: 1} #! error: spec.selector: required #! error: spec.template.spec.containers: a pod needs at least one container
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec: {hostPath: {path: data}} #! error: spec.hostPath.path: "data" is invalid: must be an absolute path without '..'
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  clusterIP: none #! error: spec.clusterIP: "none" is neither an IP address nor None
  ports: [{port: 80, nodePort: 70000}] #! error: spec.ports[0].nodePort: must be from 1 to 65535, not 70000
