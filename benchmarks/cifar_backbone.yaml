# CIFAR-10's five published splits on DINOv2-small's features, with 150 training images a class.
# gcm-ray sweep benchmarks/cifar_backbone.yaml
task: osr
datasets:
  - {name: CIFAR10, backbone: vit_small_patch14_dinov2.lvd142m, images_per_class: 150}
methods: [gcm-cf, softmax, relative-mahalanobis, knn]
trials: 8
seeds: 1
