# Each item is a valid part of a pod or of a pod template. The generator merges some into a
# pod that has one container, "app". Items of a list that have the same name are merged too.
- metadata:
    labels: {tier: back, example.com/role: db}
    annotations: {note: any text, Example.com/Note: ""}
- spec: {restartPolicy: Always, terminationGracePeriodSeconds: 5, enableServiceLinks: false}
- spec: {restartPolicy: OnFailure, activeDeadlineSeconds: 60}
- spec: {serviceAccount: default, imagePullSecrets: [{name: registry}], automountServiceAccountToken: false}
- spec: {serviceAccountName: default, os: {name: linux}, nodeSelector: {disk: ssd}, nodeName: node-1}
- spec: {readinessGates: [{conditionType: example.com/gate}], shareProcessNamespace: true}
- spec: {hostPID: true, hostIPC: true}
- spec: {hostUsers: false, containers: [{name: app, securityContext: {procMount: Unmasked}}]}
- spec: {hostname: web, subdomain: shop, setHostnameAsFQDN: true}
- spec: {hostnameOverride: web.example.com}
- spec: {hostAliases: [{ip: 192.0.2.1, hostnames: [db, db.example.com]}, {ip: "2001:db8::1"}]}
- spec: {dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.53, 192.0.2.54, "2001:db8::53"], options: [{name: ndots, value: "2"}]}}
- spec: {dnsPolicy: Default, dnsConfig: {searches: [example.com., _srv.example.com, "."]}}
- spec:
    hostNetwork: true
    dnsPolicy: ClusterFirstWithHostNet
    containers: [{name: app, ports: [{containerPort: 80}, {containerPort: 53, hostPort: 53, protocol: UDP}]}]
- spec: {containers: [{name: app, ports: [{name: http, containerPort: 80, hostPort: 8080, hostIP: 127.0.0.1}, {containerPort: 9, protocol: SCTP}]}]}
- spec: {containers: [{name: other, image: "registry.example:5000/app", ports: [{containerPort: 81, hostPort: 8081}], stdin: true, tty: true}]}
- spec:
    containers:
    - {name: latest, image: "app:latest", command: [sh], args: [-c, "true"], workingDir: /tmp}
    - {name: pinned, image: "app@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
- spec: {containers: [{name: app, imagePullPolicy: Never, terminationMessagePath: /tmp/end, terminationMessagePolicy: FallbackToLogsOnError}]}
- spec: {initContainers: [{name: init, image: "init:1", ports: [{containerPort: 80, hostPort: 8080}], resources: {limits: {memory: 96Mi}}}]}
- spec:
    initContainers:
    - name: sidecar
      image: "sidecar:1"
      restartPolicy: Always
      readinessProbe: {tcpSocket: {port: 80}}
      lifecycle: {preStop: {exec: {command: ["true"]}}}
      resources: {requests: {cpu: 10m}}
- spec:
    containers:
    - name: app
      restartPolicy: Never
      restartPolicyRules:
      - {action: Restart, exitCodes: {operator: In, values: [1, 42]}}
      - {action: RestartAllContainers, exitCodes: {operator: NotIn, values: [0]}}

# Probes and hooks
- spec:
    containers:
    - name: app
      ports: [{name: web, containerPort: 8000}]
      livenessProbe: {httpGet: {port: web, scheme: HTTPS, host: example.com, httpHeaders: [{name: X-Probe, value: "1"}]}, terminationGracePeriodSeconds: 1}
- spec:
    containers:
    - name: app
      readinessProbe: {exec: {command: ["true"]}, initialDelaySeconds: 1, timeoutSeconds: 2, periodSeconds: 3, successThreshold: 4, failureThreshold: 5}
- spec: {containers: [{name: app, startupProbe: {grpc: {port: 9000}, successThreshold: 1}}]}
- spec: {containers: [{name: app, livenessProbe: {tcpSocket: {port: 80}}}]}
- spec: {containers: [{name: app, lifecycle: {postStart: {httpGet: {port: 80, path: /start}}, preStop: {sleep: {seconds: 10}}}}]}

# Variables
- spec:
    containers:
    - name: app
      env:
      - {name: PLAIN, value: text}
      - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      - {name: IPS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIPs}}}
      - {name: LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
      - {name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['Example.com/Note']"}}}
- spec:
    containers:
    - name: app
      env:
      - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
      - {name: MEMORY, valueFrom: {resourceFieldRef: {containerName: app, resource: requests.memory, divisor: 1Mi}}}
      - {name: PAGES, valueFrom: {resourceFieldRef: {resource: limits.hugepages-2Mi, divisor: 1Ki}}}
- spec:
    containers:
    - name: app
      env:
      - {name: SETTING, valueFrom: {configMapKeyRef: {name: settings, key: a.key, optional: true}}}
      - {name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}
      envFrom: [{prefix: MY_, configMapRef: {name: settings}}, {secretRef: {name: login}}]
- spec:
    volumes: [{name: variables, emptyDir: {}}]
    containers: [{name: app, env: [{name: FILED, valueFrom: {fileKeyRef: {volumeName: variables, path: a.env, key: KEY}}}]}]

# Resources
- spec: {containers: [{name: app, resources: {limits: {cpu: "1", memory: 64Mi}, requests: {cpu: "0.0101", ephemeral-storage: 1Gi}}}]}
- spec: {containers: [{name: app, resources: {limits: {example.com/gpu: "2"}, requests: {example.com/gpu: "2"}}}]}
- spec: {containers: [{name: app, resources: {limits: {hugepages-2Mi: 4Mi, memory: 64Mi}, requests: {hugepages-2Mi: 4Mi}}}]}
- spec: {resources: {limits: {cpu: "2", memory: 128Mi}}}
- spec: {resources: {requests: {cpu: "1", memory: 128Mi}}, containers: [{name: app, resources: {limits: {memory: 64Mi}}}]}
- spec: {resources: {limits: {memory: 1Gi, hugepages-2Mi: 8Mi}, requests: {memory: 256Mi}}, containers: [{name: app, resources: {requests: {cpu: 100m}}}]}
- spec: {containers: [{name: app, resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}, {resourceName: memory, restartPolicy: RestartContainer}]}]}

# Security
- spec:
    securityContext: {runAsUser: 1000, runAsGroup: 1000, runAsNonRoot: true, fsGroup: 2000, fsGroupChangePolicy: OnRootMismatch}
- spec:
    securityContext: {supplementalGroups: [5], supplementalGroupsPolicy: Strict, seLinuxOptions: {level: s0}, seLinuxChangePolicy: Recursive}
- spec: {securityContext: {sysctls: [{name: net.ipv4.ip_forward, value: "1"}, {name: kernel/shm_rmid_forced, value: "1"}]}}
- spec: {securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: Localhost, localhostProfile: strict}}}
- spec: {containers: [{name: app, securityContext: {seccompProfile: {type: Localhost, localhostProfile: a/b.json}, appArmorProfile: {type: Unconfined}}}]}
- spec:
    containers:
    - name: app
      securityContext: {runAsUser: 0, runAsGroup: 0, allowPrivilegeEscalation: false, privileged: false, capabilities: {add: [NET_ADMIN], drop: [ALL]}}

# Volumes
- spec:
    volumes: [{name: scratch}, {name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]
    containers: [{name: app, volumeMounts: [{name: scratch, mountPath: /a, subPath: a/b}, {name: memory, mountPath: /b, subPathExpr: $(POD)}]}]
- spec:
    volumes: [{name: host, hostPath: {path: /srv}}]
    containers: [{name: app, securityContext: {privileged: true}, volumeMounts: [{name: host, mountPath: /host, mountPropagation: Bidirectional}]}]
- spec:
    volumes: [{name: certs, hostPath: {path: /etc/ssl, type: Directory}}]
    containers: [{name: app, volumeMounts: [{name: certs, mountPath: /certs, readOnly: true, recursiveReadOnly: Enabled, mountPropagation: None}]}]
- spec:
    volumes: [{name: disk, persistentVolumeClaim: {claimName: disk, readOnly: true}}]
    containers: [{name: app, volumeDevices: [{name: disk, devicePath: /dev/disk}]}]
- spec:
    volumes: [{name: model, image: {reference: "model:1"}}, {name: newest, image: {reference: model, pullPolicy: Never}}]
    containers: [{name: app, volumeMounts: [{name: model, mountPath: /model, subPath: small}]}]
- spec: {volumes: [{name: settings, configMap: {name: settings, items: [{key: a, path: dir/a, mode: 0400}]}}]}
- spec: {volumes: [{name: login, secret: {secretName: login, defaultMode: 0600, optional: true, items: [{key: a, path: a}]}}]}
- spec:
    volumes:
    - name: about
      downwardAPI:
        items:
        - {path: labels, fieldRef: {fieldPath: metadata.labels}}
        - {path: cpu, mode: 0444, resourceFieldRef: {containerName: app, resource: requests.cpu}}
- spec:
    volumes:
    - name: projected
      projected:
        sources:
        - configMap: {name: settings, items: [{key: a, path: a}]}
        - secret: {name: login, items: [{key: b, path: b}]}
        - downwardAPI: {items: [{path: uid, fieldRef: {fieldPath: metadata.uid}}]}
- spec:
    serviceAccountName: default
    volumes:
    - name: tokens
      projected:
        defaultMode: 0440
        sources: [{serviceAccountToken: {path: hour}}, {serviceAccountToken: {path: short, audience: vault, expirationSeconds: 600}}]
