# The demo on two workers without GPUs.
# The same as:
#   trainer submit --namespace trainer --service-account trainer --image trainer:0.3.0-cpu \
#     --cpu-only --workers 2 --memory 4Gi --name demo-cpu
# Written by `make manifests`.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: demo-cpu
  namespace: trainer
  labels:
    app.kubernetes.io/managed-by: trainer
spec:
  slotsPerWorker: 1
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
            image: trainer:0.3.0-cpu
            command: [python, -m, trainer.cluster.pod, launcher]
            args: [mpirun, -np, '2', --hostfile, /etc/mpi/hostfile, --bind-to, none, --map-by, slot,
              python, -m, trainer, train, --device, cpu]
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
            image: trainer:0.3.0-cpu
            command: [python, -m, trainer.cluster.pod, worker]
            env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
            - name: CUDA_VISIBLE_DEVICES
              value: ''
            resources:
              requests:
                cpu: '2'
                memory: 4Gi
              limits:
                cpu: '2'
                memory: 4Gi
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
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trainer-demo-cpu
  namespace: trainer
  labels:
    app.kubernetes.io/managed-by: trainer
spec:
  podSelector:
    matchLabels:
      training.kubeflow.org/job-name: demo-cpu
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector:
        matchLabels:
          training.kubeflow.org/job-name: demo-cpu
