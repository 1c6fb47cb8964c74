# The CIFAR-10 sweep in docs/results.md: the first published split, cut down for two cores. Trial 1
# searches what follows training, so each network trains once for each fold and once for the refit.
task: osr
datasets: [CIFAR10]
methods: [gcm-cf, softmax, openmax, max-logit, energy, mahalanobis, relative-mahalanobis, knn]
recipe: fast
params: {epochs: 4}
class_splits: 1
trials: 2
folds: 2
seeds: 1
