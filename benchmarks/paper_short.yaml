# sweeps/zsl_paper.yaml at its full width, with 120 of its 300 epochs at 2.5 times the rates.
# Give the data's folder with --set datasets.0.path=FOLDER.
task: zsl
datasets: [{name: CUB2010, path: CUB2010}]
methods:
  - gcm-cf
  - tf-vaegan
  - {name: gcm-cf+tf-vaegan, gate: gcm-cf, stage_two: tf-vaegan}
recipe: paper
params: {epochs: 120, beta_warmup: 32, lr: 2.5e-4, decoder_lr: 2.5e-4, feedback_lr: 2.5e-5}
trials: 1
seeds: 1
