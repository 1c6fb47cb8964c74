"""Compares DINOv2-small's whole-frame transform with the legacy centre crop.

python -m benchmarks.whole_frame IMAGES [IMAGES ...]

IMAGES is a directory of class directories. The first 12 images of each class are validation data:
half are fitted and half are scored. For the test figures all 12 are fitted, and the remaining
images are scored. Each draw makes a quarter of the classes unknown, and scores an image by its
whitened cosine to the nearest class mean. Both transforms get the same draws. The standard error
of their difference is from a bootstrap over the scored images.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

VALIDATION_COUNT = 12
DRAW_COUNT = 30
BOOTSTRAP_COUNT = 50
SHRINKAGE = 0.5


def compute_similarities(train_features, train_labels, query_features):
    """Return whitened cosines of shape (query count, class count), in sorted class order."""
    classes, indices = np.unique(train_labels, return_inverse=True)
    means = np.stack([train_features[train_labels == label].mean(0) for label in classes])
    covariance = np.cov((train_features - means[indices]).T)
    isotropic = np.eye(len(covariance)) * np.diag(covariance).mean()
    factor = np.linalg.cholesky((1 - SHRINKAGE) * covariance + SHRINKAGE * isotropic)

    def whiten(features):
        whitened = np.linalg.solve(factor, (features - means.mean(0)).T).T
        return whitened / np.linalg.norm(whitened, axis=1, keepdims=True)

    return whiten(query_features) @ whiten(means).T


def evaluate_transform(features, labels, is_train, is_query):
    """Return (accuracy, AUROC) in percent for the queries, then for each bootstrap sample."""
    random = np.random.default_rng(0)
    classes = np.unique(labels)
    query_labels = labels[is_query]
    resampled_rows = random.integers(len(query_labels), size=(BOOTSTRAP_COUNT, len(query_labels)))
    samples = [np.arange(len(query_labels)), *resampled_rows]
    metrics = np.zeros((len(samples), 2))
    for _ in range(DRAW_COUNT):
        known_classes = np.sort(random.permutation(classes)[len(classes) // 4 :])
        is_fitted = is_train & np.isin(labels, known_classes)
        similarities = compute_similarities(
            features[is_fitted], labels[is_fitted], features[is_query]
        )
        is_correct = known_classes[similarities.argmax(1)] == query_labels
        is_known = np.isin(query_labels, known_classes)
        scores = similarities.max(1)
        for index, rows in enumerate(samples):
            known_rows = rows[is_known[rows]]
            unknown_rows = rows[~is_known[rows]]
            win_count = mannwhitneyu(scores[known_rows], scores[unknown_rows]).statistic
            auroc = win_count / (len(known_rows) * len(unknown_rows))
            metrics[index] += is_correct[known_rows].mean(), auroc
    return 100 * metrics / DRAW_COUNT


def print_comparison(name, crop_features, frame_features, labels, partition):
    ranks = np.array([np.sum(labels[:row] == label) for row, label in enumerate(labels)])
    if partition == "validation":
        is_train = ranks < VALIDATION_COUNT // 2
        is_query = ~is_train & (ranks < VALIDATION_COUNT)
    else:
        is_train = ranks < VALIDATION_COUNT
        is_query = ~is_train
    crop = evaluate_transform(crop_features, labels, is_train, is_query)
    frame = evaluate_transform(frame_features, labels, is_train, is_query)
    differences = frame - crop
    for column, metric in enumerate(("accuracy", "AUROC")):
        print(
            f"{name}, {partition} {metric}: crop {crop[0, column]:.1f}, whole frame "
            f"{frame[0, column]:.1f}, difference {differences[0, column]:+.1f} ± "
            f"{differences[1:, column].std(ddof=1):.1f}"
        )


def main(directories):
    from gcm_ray.data.backbones.choosing import choose_backbone
    from gcm_ray.data.backbones.extraction import Extractor, load_backbone
    from gcm_ray.data.formats.image_files import find_images

    inputs = choose_backbone(None)
    backbones = [load_backbone(replace(inputs, transform={})), load_backbone(inputs)]
    for directory in directories:
        files = find_images(directory)
        labels = np.array([file.parent.name for file in files])
        features = [Extractor().extract(backbone, files).features for backbone in backbones]
        for partition in ("validation", "test"):
            print_comparison(directory.name, *features, labels, partition)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
