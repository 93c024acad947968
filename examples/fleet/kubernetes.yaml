# A service with the agent beside it, for Kubernetes 1.29 or later. Set the two images and the
# bucket, and make the secret from a file of NAME=VALUE lines:
#   kubectl create secret generic sprofile --from-env-file=sprofile.env
# It holds SPROFILE_AGENT_TOKEN and, unless the pod's service account has a role, the AWS_* variables.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: { app: api }
  template:
    metadata:
      labels: { app: api }
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001 # Logs are readable by their owner and group only.
        seccompProfile: { type: RuntimeDefault }
      # As a sidecar, the agent starts before the service and is stopped after it, so it sends all.
      initContainers:
        - name: sprofile
          image: sprofile-agent
          restartPolicy: Always
          args: [agent, /profiles, --upload, "s3://my-bucket/profiles", --listen, "0.0.0.0:6060"]
          envFrom: [{ secretRef: { name: sprofile } }]
          ports: [{ name: sprofile, containerPort: 6060 }]
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 256Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: profiles, mountPath: /profiles, readOnly: true }]
      containers:
        - name: api
          image: api
          env:
            - { name: SPROFILE_DIR, value: /profiles }
            # Below sizeLimit, or the pod is evicted.
            - { name: SPROFILE_MAX_SIZE, value: 200Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: profiles, mountPath: /profiles }]
      volumes: [{ name: profiles, emptyDir: { sizeLimit: 256Mi } }]
