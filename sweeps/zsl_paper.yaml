# yaml-language-server: $schema=spec.schema.json
# The published experiment: GCM-CF's literal gate in front of a separately trained TF-VAEGAN, at
# the paper's sizes and values. It needs GPUs.
# With `params: {z_groups: 0}`, the gate fits a classifier for every image, as the authors' does.
task: zsl
datasets: [CUB, AWA2, SUN, APY]
methods:
  - gcm-cf
  - tf-vaegan
  - {name: gcm-cf+tf-vaegan, gate: gcm-cf, stage_two: tf-vaegan}   # the paper's headline row
recipe: paper
trials: 1                # the paper's values, with only omega chosen on validation data
seeds: 3
