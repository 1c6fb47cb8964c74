# A CPU head, and spot GPU workers that scale from zero. docs/aws.md goes from an empty account to
# tables. Create the stack in aws-stack.yaml, replace the two CHANGE-ME values with its outputs, and
# run `ray up cluster/aws.yaml` from the folder that holds cluster/.
cluster_name: gcm-ray
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # one zone: between two, DDP's traffic costs $0.02 a GB
  cache_stopped_nodes: false     # terminate idle nodes: a stopped one still pays for its disk

auth:
  ssh_user: ubuntu

docker:
  container_name: gcm-ray
  # torch brings its own CUDA libraries, so one image without them serves head and workers.
  image: rayproject/ray:2.61.0-py311-cpu
  run_options:
    - --ulimit nofile=65536:65536
    - --env GCM_RAY_RUNS=s3://CHANGE-ME/runs
    - --env RAY_USAGE_STATS_ENABLED=0
  head_run_options:
    - --env RAY_ADDRESS=auto
  worker_run_options:
    - --gpus all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}          # it holds the driver and the data, and trains nothing
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: gcm-ray-head}
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      SecurityGroupIds: &group [sg-CHANGE-ME]
      TagSpecifications: &tags   # the head may terminate only what has this tag
        - {ResourceType: instance, Tags: [{Key: gcm-ray, Value: node}]}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config: &worker
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: gcm-ray-worker}
      ImageId: *image
      SecurityGroupIds: *group
      TagSpecifications: *tags
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk
  four_gpus:                     # keeps a DDP trial's traffic inside one node
    min_workers: 0
    max_workers: 0               # to use it, raise this and set the other type's to 0
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *worker
      InstanceType: g5.12xlarge

# The package is on no index, so every node installs it from these files. Nothing else is sent.
# In a checkout the package links to the other four, and one broken link stops every worker's set-up.
file_mounts:
  ~/gcm-ray/gcm_ray: gcm_ray
  ~/gcm-ray/sweeps: sweeps
  ~/gcm-ray/cluster: cluster
  ~/gcm-ray/pyproject.toml: pyproject.toml
  ~/gcm-ray/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # From a copy, because the build writes beside its source and Docker's mounts belong to root.
  - >-
    build=$(mktemp -d) && cp -r ~/gcm-ray/. "$build" &&
    pip install --constraint "$build/cluster/constraints.txt" "$build[aws]"
head_setup_commands: []
worker_setup_commands: []

# `ray up` exports RAY_USAGE_STATS_ENABLED=1 for these, whatever the container has.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_USAGE_STATS_ENABLED=0 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_USAGE_STATS_ENABLED=0 ray start --address=$RAY_HEAD_IP:6379
