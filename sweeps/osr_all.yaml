# yaml-language-server: $schema=spec.schema.json
# The five open-set benchmarks, on their five published class splits, with the `fast` recipe.
# The images are downloaded on first use. At this size it wants a GPU.
task: osr
datasets: [MNIST, SVHN, CIFAR10, CIFAR+10, CIFAR+50]   # the last two share all their training
# Each searches its own default space. All but the first two score one classifier.
methods: [gcm-cf, cgdl, softmax, openmax, max-logit, energy, mahalanobis, relative-mahalanobis, knn]
recipe: fast
trials: 12
class_splits: all
seeds: 1                 # per split
