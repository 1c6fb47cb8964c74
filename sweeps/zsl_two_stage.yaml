# yaml-language-server: $schema=spec.schema.json
# The plug-in experiment: five second stages, each behind TF-VAEGAN's gate and behind GCM-CF's.
# Only the first five entries train. The others pair their models.
task: zsl
datasets: [CUB, AWA2, SUN, APY]
methods:
  - gcm-cf
  - tf-vaegan
  - lisgan
  - cada-vae
  - relation-net
  - {name: tf-vaegan+gcm-cf, gate: tf-vaegan, stage_two: gcm-cf}
  - {name: gcm-cf+gcm-cf, gate: gcm-cf, stage_two: gcm-cf}
  - {name: tf-vaegan+tf-vaegan, gate: tf-vaegan, stage_two: tf-vaegan}
  - {name: gcm-cf+tf-vaegan, gate: gcm-cf, stage_two: tf-vaegan}
  - {name: tf-vaegan+lisgan, gate: tf-vaegan, stage_two: lisgan}
  - {name: gcm-cf+lisgan, gate: gcm-cf, stage_two: lisgan}
  - {name: tf-vaegan+cada-vae, gate: tf-vaegan, stage_two: cada-vae}
  - {name: gcm-cf+cada-vae, gate: gcm-cf, stage_two: cada-vae}
  - {name: tf-vaegan+relation-net, gate: tf-vaegan, stage_two: relation-net}
  - {name: gcm-cf+relation-net, gate: gcm-cf, stage_two: relation-net}
recipe: fast
trials: 8
seeds: 3
