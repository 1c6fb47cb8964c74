# yaml-language-server: $schema=spec.schema.json
# A small sweep that needs no download. digit-pairs is a constructed task: two-digit numbers put
# together from real handwritten digits, with the two digits as attributes.
task: zsl
datasets: [digit-pairs]
methods: [gcm-cf, tf-vaegan, gaussian]
recipe: fast
params: {epochs: 6, residual_weight: 1}
search:
  gp_lambda: {low: 1, high: 100, log: true}
  latent_size: [16, 64, 128]
trials: 4
folds: 2
seeds: 3  # With two, the 95% intervals are too wide to separate any methods.
