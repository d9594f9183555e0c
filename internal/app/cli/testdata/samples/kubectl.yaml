apiVersion: v1
items:
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-01T10:00:00Z"
    generateName: api-7d9c6b5f4-
    labels: {app: api, pod-template-hash: 7d9c6b5f4}
    name: api-7d9c6b5f4-x2x7q
    namespace: prod
    ownerReferences:
    - {apiVersion: apps/v1, blockOwnerDeletion: true, controller: true, kind: ReplicaSet, name: api-7d9c6b5f4, uid: 0e0c1c7e-3a70-4b0c-9a55-1d1f5c0c0001}
  spec:
    containers: [{image: "api:2", name: api}]
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"v1","kind":"Pod"}
    creationTimestamp: "2026-03-01T10:00:00Z"
    deletionGracePeriodSeconds: 30
    deletionTimestamp: "2026-03-02T10:00:00Z"
    finalizers: [example.com/keep]
    generation: 1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          f:containers:
            k:{"name":"debug"}:
              .: {}
      manager: kubectl-run
      operation: Update
      time: "2026-03-01T10:00:00Z"
    name: debug
    namespace: prod
    resourceVersion: "48213"
    uid: 0e0c1c7e-3a70-4b0c-9a55-1d1f5c0c0002
  spec:
    containers:
    - command: [sh, -c, "cat var/run/secrets/kubernetes.io/serviceaccount/namespace"]
      image: busybox
      imagePullPolicy: Always
      name: debug
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      volumeMounts:
      - {mountPath: /var/run/secrets/kubernetes.io/serviceaccount, name: kube-api-access-9xk2p, readOnly: true}
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: worker-3
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Never
    runtimeClassName: host
    schedulerName: default-scheduler
    securityContext: {}
    serviceAccount: default
    serviceAccountName: default
    terminationGracePeriodSeconds: 30
    tolerations:
    - {effect: NoExecute, key: node.kubernetes.io/not-ready, operator: Exists, tolerationSeconds: 300}
    volumes:
    - name: kube-api-access-9xk2p
      projected:
        defaultMode: 420
        sources:
        - serviceAccountToken: {expirationSeconds: 3607, path: token}
        - configMap:
            items: [{key: ca.crt, path: ca.crt}]
            name: kube-root-ca.crt
        - downwardAPI:
            items:
            - fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
              path: namespace
  status:
    containerStatuses:
    - {name: debug, ready: false, restartCount: 9, state: {terminated: {exitCode: 1}}}
    phase: Failed
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations: {deployment.kubernetes.io/revision: "4"}
    name: api
    namespace: prod
  spec:
    progressDeadlineSeconds: 600
    replicas: 0
    revisionHistoryLimit: 10
    selector: {matchLabels: {app: api}}
    template:
      metadata:
        creationTimestamp: null
        labels: {app: api}
      spec:
        containers: [{image: "api:2", name: api}]
  status: {observedGeneration: 4}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: api-7d9c6b5f4
    namespace: prod
    ownerReferences: [{apiVersion: apps/v1, controller: true, kind: Deployment, name: api, uid: 0e0c1c7e-3a70-4b0c-9a55-1d1f5c0c0002}]
  spec:
    replicas: 1
    selector: {matchLabels: {pod-template-hash: 7d9c6b5f4}}
    template: {metadata: {labels: {pod-template-hash: 7d9c6b5f4}}, spec: {containers: [{image: "api:2", name: api}]}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: api-5b8f7c9d6
    namespace: prod
    ownerReferences: [{apiVersion: apps/v1, controller: true, kind: Deployment, name: api, uid: 0e0c1c7e-3a70-4b0c-9a55-1d1f5c0c0002}]
  spec:
    replicas: 0
    selector: {matchLabels: {pod-template-hash: 5b8f7c9d6}}
    template: {metadata: {labels: {pod-template-hash: 5b8f7c9d6}}, spec: {containers: [{image: "api:1", name: api}]}}
kind: List
metadata:
  resourceVersion: ""
