# Elastic, on spot nodes that come and go. Name your own bucket, and make the Secret `aws`.
# The same as:
#   trainer submit --namespace trainer --service-account trainer --image trainer:0.3.0-gpu \
#     --gpus-per-worker 1 --workers 4 --min-workers 1 --spot --deadline 24h --env-from-secret aws \
#     -- --precision auto --train s3://my-bucket/data/train.jsonl --dev \
#     s3://my-bucket/data/dev.jsonl --output s3://my-bucket/runs/spot --checkpoint-minutes 2
# Written by `make manifests`.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: spot
  namespace: trainer
  labels:
    app.kubernetes.io/managed-by: trainer
  annotations:
    trainer/output: s3://my-bucket/runs/spot
spec:
  slotsPerWorker: 1
  mpiImplementation: OpenMPI
  launcherCreationPolicy: AtStartup
  sshAuthMountPath: /home/trainer/.ssh
  runPolicy:
    cleanPodPolicy: All
    backoffLimit: 3
    activeDeadlineSeconds: 86400
    schedulingPolicy:
      minAvailable: 2
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        metadata:
          labels:
            app.kubernetes.io/managed-by: trainer
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            karpenter.sh/do-not-disrupt: 'true'
        spec:
          containers:
          - name: launcher
            image: trainer:0.3.0-gpu
            command: [python, -m, trainer.cluster.pod, elastic, '1']
            args: [mpirun, -np, '4', --hostfile, /etc/mpi/hostfile, --bind-to, none, --map-by, slot,
              python, -m, trainer, train, --precision, auto, --train, 's3://my-bucket/data/train.jsonl',
              --dev, 's3://my-bucket/data/dev.jsonl', --output, 's3://my-bucket/runs/spot', --checkpoint-minutes,
              '2', --device, gpu]
            resources:
              requests:
                cpu: 100m
                memory: 256Mi
              limits:
                cpu: '1'
                memory: 1Gi
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile:
              type: RuntimeDefault
          serviceAccountName: trainer
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 300
    Worker:
      replicas: 4
      restartPolicy: OnFailure
      template:
        metadata:
          labels:
            app.kubernetes.io/managed-by: trainer
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            karpenter.sh/do-not-disrupt: 'true'
        spec:
          containers:
          - name: worker
            image: trainer:0.3.0-gpu
            command: [python, -m, trainer.cluster.pod, worker]
            envFrom:
            - secretRef:
                name: aws
            resources:
              requests:
                cpu: '3'
                memory: 10Gi
              limits:
                cpu: '3'
                memory: 10Gi
                nvidia.com/gpu: 1
            readinessProbe:
              tcpSocket:
                port: 2222
              periodSeconds: 3
            lifecycle:
              preStop:
                exec:
                  command: [python, -m, trainer.cluster.pod, drain]
            volumeMounts:
            - name: shared-memory
              mountPath: /dev/shm
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile:
              type: RuntimeDefault
          serviceAccountName: trainer
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 300
          volumes:
          - name: shared-memory
            emptyDir:
              medium: Memory
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                - matchExpressions:
                  - key: eks.amazonaws.com/capacityType
                    operator: In
                    values: [SPOT]
                - matchExpressions:
                  - key: karpenter.sh/capacity-type
                    operator: In
                    values: [spot]
                - matchExpressions:
                  - key: cloud.google.com/gke-spot
                    operator: In
                    values: ['true']
                - matchExpressions:
                  - key: kubernetes.azure.com/scalesetpriority
                    operator: In
                    values: [spot]
          tolerations:
          - key: nvidia.com/gpu
            operator: Exists
            effect: NoSchedule
          - key: cloud.google.com/gke-spot
            operator: Exists
            effect: NoSchedule
          - key: kubernetes.azure.com/scalesetpriority
            operator: Exists
            effect: NoSchedule
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trainer-spot
  namespace: trainer
  labels:
    app.kubernetes.io/managed-by: trainer
spec:
  podSelector:
    matchLabels:
      training.kubeflow.org/job-name: spot
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector:
        matchLabels:
          training.kubeflow.org/job-name: spot
