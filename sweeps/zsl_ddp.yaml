# yaml-language-server: $schema=spec.schema.json
# Each trial trains on two workers, on different nodes where there are several.
# A worker takes a whole GPU if the cluster has any (NCCL), or else CPUs (gloo).
task: zsl
datasets: [CUB, AWA2, SUN, APY]
methods: [gcm-cf]
recipe: paper
search:
  gp_lambda: {low: 1, high: 100, log: true}
  latent_size: {low: 32, high: 512, log: true}
trials: 8
seeds: 3
average_every: 48        # steps between exchanges; exact DDP, 0, sends 0.5 GB in every step
resources: {workers: 2, gpus: auto, placement: spread}
