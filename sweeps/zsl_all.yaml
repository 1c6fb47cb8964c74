# yaml-language-server: $schema=spec.schema.json
# The four benchmarks with the `fast` recipe. The same file runs on a laptop or a GPU cluster.
# The features are downloaded on first use.
task: zsl
datasets: [CUB, AWA2, SUN, APY]
methods:
  - gcm-cf
  - gaussian             # gcm-cf's closed form, with no network and no counterfactuals
  - name: gcm-cf unanchored   # the paper's method, small
    method: gcm-cf
    params:
      {anchored: false, transfer_weight: 0, hidden_size: 256, epochs: 8,
       feedback: true, decoder_lr: 1e-3, decoder_weight: 0.1}
    search: {components: [128, 512, 2048]}
  - name: tf-vaegan      # the fair match for that
    search: {components: [128, 512, 2048]}
recipe: fast
search:                  # each method takes the keys that it has
  gp_lambda: {low: 1, high: 100, log: true}
  latent_size: [16, 64, 128]
  beta: {low: 0.05, high: 8, log: true}
  lr: {low: 3e-4, high: 3e-3, log: true}
  shrinkage: [0.3, 1, 3]
  ridge: {low: 0.01, high: 1, log: true}
  kernel_gamma: {low: 0.03, high: 3, log: true}
  pooling: {low: 0, high: 0.6}
  extrapolation: {low: 0.9, high: 1.5}
  doubt: {low: 0, high: 1}
  residual_weight: {low: 0, high: 1}
  transfer_weight: {low: 0, high: 4}
folds: auto
omega: auto
openness: auto
trials: 24
seeds: 3
