# yaml-language-server: $schema=spec.schema.json
# A small open-set sweep on scikit-learn's 8×8 digits, which needs no download.
task: osr
datasets: [digits]
methods: [gcm-cf, cgdl, softmax, openmax, mahalanobis]
recipe: fast
trials: 2
folds: 2
class_splits: 2
seeds: 1
