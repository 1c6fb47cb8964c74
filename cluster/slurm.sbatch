#!/bin/bash
# Runs a sweep on a Ray cluster that spans this job. See docs/slurm.md.
#   sbatch [Slurm's options] cluster/slurm.sbatch SPEC [the options of `gcm-ray sweep`]
# It sets no memory limit, because Slurm would reject --mem-per-cpu beside a --mem in this file.
#SBATCH --job-name=gcm-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

MAX_REQUEUES=30
gcm-ray sweep "$@" --dry-run > /dev/null  # A mistake in the spec need not wait for Ray.

requeue() {
    if (( ${SLURM_RESTART_COUNT:-0} >= MAX_REQUEUES )); then
        echo "The time is up for the last time. Submit the job again to continue." >&2
        exit 1
    fi
    echo "The time is nearly up. The job will be requeued, and the sweep continued." >&2
    kill -KILL %?sweep || true  # It survives that at any moment, and must not outlive its workers.
    scontrol requeue "$SLURM_JOB_ID"
    sleep infinity  # Until Slurm ends the job.
}
trap requeue USR1

start_ray() {
    # Ray would take the whole node's cores and GPUs, and size its store by the node's memory.
    local gpu_count=${SLURM_GPUS_ON_NODE:-0}
    local options=(--block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$gpu_count")
    local megabytes=$(( ${SLURM_MEM_PER_GPU:-0} * gpu_count ))
    (( megabytes > 0 )) || megabytes=$(( ${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK ))
    (( megabytes > 0 )) || megabytes=${SLURM_MEM_PER_NODE:-0}
    (( megabytes == 0 )) || options+=(--object-store-memory=$(( megabytes * 2**20 / 4 )))
    # Other jobs on the node may hold Ray's usual ports.
    options+=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
    mkdir -p -m 700 "$RAY_TMPDIR" && [[ -O $RAY_TMPDIR ]] || exit 1
    if [[ $SLURMD_NODENAME == "$HEAD_NODE" ]]; then
        options+=(--head --node-ip-address="${RAY_ADDRESS%:*}" --port="${RAY_ADDRESS#*:}")
        options+=(--include-dashboard=false)
        # The head's daemons query cloud metadata addresses unless their HOME has this file.
        # RAY_JOB_CONFIG_JSON_ENV_VAR restores HOME in the worker processes.
        export HOME=$RAY_TMPDIR
        echo '{}' > "$HOME/ray_bootstrap_config.yaml"
    else
        options+=(--address="$RAY_ADDRESS")
        export RAY_NUM_REDIS_GET_RETRIES=150  # Wait 5 minutes for a slow head, not 40 seconds.
    fi
    exec ray start "${options[@]}"
}

python=$(dirname "$(readlink -f "$(command -v gcm-ray)")")/python
[[ -x $python ]] || python=python3
read -r RAY_ADDRESS RAY_AUTH_TOKEN PYTHONUSERBASE < <(RAY_BACKEND_LOG_LEVEL=error "$python" -c '
import ray, secrets, site, socket
host = ray.util.get_node_ip_address()
port = socket.create_server((host, 0)).getsockname()[1]
print(f"{host}:{port}", secrets.token_hex(32), site.getuserbase())')
export RAY_ADDRESS RAY_AUTH_TOKEN PYTHONUSERBASE HEAD_NODE=$SLURMD_NODENAME
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/tmp/gcm-ray-$SLURM_JOB_ID-$RANDOM
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
# Workers read logins from the user's home directory: ~/.netrc for W&B, ~/.aws for S3.
RAY_JOB_CONFIG_JSON_ENV_VAR=$("$python" -c '
import json, pathlib
print(json.dumps({"runtime_env": {"env_vars": {"HOME": str(pathlib.Path.home())}}}))')
export RAY_JOB_CONFIG_JSON_ENV_VAR
export -f start_ray
srun --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    --label bash -c start_ray >&2 &
srun_pid=$!

sweep() {
    RAY_BACKEND_LOG_LEVEL=error timeout 300 "$python" -c '
import os, ray, time
ray.init(logging_level="CRITICAL")
while len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(0.5)' || { echo "Not every node has joined." >&2; return 1; }
    gcm-ray sweep "$@"
}
# In the background, because a shell takes no signal while it waits for a foreground command.
set -m
sweep "$@" < /dev/null &
set +m
wait -n || { code=$?; echo "Ray's logs are in $RAY_TMPDIR on each node." >&2; exit $code; }
# Otherwise srun logs the end of a successful job as errors. Slurm ends its tasks with the job.
disown "$srun_pid"
kill -KILL "$srun_pid"
