# yaml-language-server: $schema=spec.schema.json
# F1 against openness: CIFAR-10's four vehicles against 1 to 50 CIFAR-100 classes. Each method is
# trained once for all levels, and each level is averaged over draws of the unknown classes.
task: osr
datasets: [CIFAR+50]
methods: [gcm-cf, cgdl, softmax, openmax, max-logit, energy, mahalanobis, relative-mahalanobis, knn]
recipe: fast
openness: [0.057, 0.106, 0.216, 0.333, 0.465, 0.541, 0.592, 0.629]   # 1 2 5 10 20 30 40 50 classes
trials: 12
seeds: 3
