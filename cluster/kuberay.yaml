# One sweep as a RayJob: a CPU head, and GPU workers that scale from zero. docs/kubernetes.md goes
# from an empty namespace to tables. Build kuberay.Dockerfile, and replace CHANGE-ME with its image.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gcm-ray
spec:
  accessModes: [ReadWriteMany]   # every worker writes to the run
  resources:
    requests: {storage: 200Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: gcm-ray
spec:
  # In one shell, or the second command would run in the pod that submits the job.
  # KubeRay retries every non-zero exit code on a new cluster. Code 1 means that a study has no
  # result, which a new cluster would not change: the summary is written and lists that study.
  entrypoint: >-
    bash -c 'gcm-ray sweep ~/gcm-ray/sweeps/zsl_all.yaml
    || { code=$?; (( code == 1 )) || exit $code; }; gcm-ray summarize'
  backoffLimit: 3                # if the head is lost, a new cluster continues the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"            # it holds the driver and the data, and trains nothing
        disable-usage-stats: "true"
      template:
        spec:
          securityContext: &security {fsGroup: 100, fsGroupChangePolicy: OnRootMismatch}
          volumes: &volumes
            - name: store
              persistentVolumeClaim: {claimName: gcm-ray}
          # fsGroup does not apply to most ReadWriteMany volumes, such as NFS. A server that maps
          # root to another user rejects these commands, and its own permissions apply.
          initContainers:
            - name: store-permissions
              image: &image CHANGE-ME
              securityContext: {runAsUser: 0}
              command: [sh, -c, "chgrp 100 /store && chmod g+rwxs /store || ls -ld /store"]
              volumeMounts: &mounts
                - {name: store, mountPath: /store}
              resources:
                limits: {cpu: 100m, memory: 64Mi}
          containers:
            - name: head
              image: *image
              env: &env
                - {name: GCM_RAY_RUNS, value: /store/runs}
                - {name: GCM_RAY_DATA, value: /store/data}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              volumeMounts: *mounts
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *security
            volumes: *volumes
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                env: *env
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
