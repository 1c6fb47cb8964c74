# The CUB2010 sweep in docs/results.md. Give the data's folder with --set datasets.0.path=FOLDER.
task: zsl
datasets: [{name: CUB2010, path: CUB2010}]
methods:
  - gcm-cf
  - gaussian
  - name: gcm-cf unanchored
    method: gcm-cf
    params:
      {anchored: false, transfer_weight: 0, components: 512, hidden_size: 256, epochs: 8,
       feedback: true, decoder_lr: 1e-3, decoder_weight: 0.1}
  - tf-vaegan
  - {name: gcm-cf+tf-vaegan, gate: gcm-cf, stage_two: tf-vaegan}
recipe: fast
trials: 4
seeds: 3
