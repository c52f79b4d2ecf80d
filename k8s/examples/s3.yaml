# From S3 to S3 on four GPUs. Name your own bucket, and make the Secret `aws` first.
# The same as:
#   trainer submit --namespace trainer --service-account trainer --image trainer:0.3.0-gpu \
#     --gpus-per-worker 2 --workers 2 --env-from-secret aws -- --precision auto --train \
#     s3://my-bucket/data/train.jsonl --dev s3://my-bucket/data/dev.jsonl --output \
#     s3://my-bucket/runs/s3
# Written by `make manifests`.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: s3
  namespace: trainer
  labels:
    app.kubernetes.io/managed-by: trainer
  annotations:
    trainer/output: s3://my-bucket/runs/s3
spec:
  slotsPerWorker: 2
  mpiImplementation: OpenMPI
  launcherCreationPolicy: WaitForWorkersReady
  sshAuthMountPath: /home/trainer/.ssh
  runPolicy:
    cleanPodPolicy: All
    backoffLimit: 3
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
            command: [python, -m, trainer.cluster.pod, launcher]
            args: [mpirun, -np, '4', --hostfile, /etc/mpi/hostfile, --bind-to, none, --map-by, slot,
              python, -m, trainer, train, --precision, auto, --train, 's3://my-bucket/data/train.jsonl',
              --dev, 's3://my-bucket/data/dev.jsonl', --output, 's3://my-bucket/runs/s3', --device,
              gpu]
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
      replicas: 2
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
                cpu: '6'
                memory: 20Gi
              limits:
                cpu: '6'
                memory: 20Gi
                nvidia.com/gpu: 2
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
          tolerations:
          - key: nvidia.com/gpu
            operator: Exists
            effect: NoSchedule
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trainer-s3
  namespace: trainer
  labels:
    app.kubernetes.io/managed-by: trainer
spec:
  podSelector:
    matchLabels:
      training.kubeflow.org/job-name: s3
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector:
        matchLabels:
          training.kubeflow.org/job-name: s3
