import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import MinMaxScaler

from gcm_ray.models import softmax
from gcm_ray.models.class_means import estimate_residual_variance, shrink_means
from gcm_ray.models.draws import Draws, normal
from gcm_ray.models.features import Scaler, class_means, whitening_matrix, within_class_covariance
from gcm_ray.models.prototypes import Doubt, prototypes
from gcm_ray.models.softmax import Fitting, Softmax


def generator():
    return torch.Generator().manual_seed(0)


def test_minmax_equals_scikit_learns_even_for_a_constant_feature():
    train, test = normal(generator(), 2, 30, 4)
    train[:, 0] = 3
    scaler = Scaler(4, "minmax")
    scaler.fit(train)
    np.testing.assert_allclose(scaler(test), MinMaxScaler().fit(train).transform(test), atol=1e-5)


def test_whitened_distance_is_mahalanobis(float64):
    x = normal(generator(), 40, 5)
    covariance = x.T.cov()
    shrunk = covariance + 0.5 * covariance.diagonal().mean() * torch.eye(5)
    whitened = x[0] @ whitening_matrix(covariance, 0.5)
    torch.testing.assert_close(whitened @ whitened, x[0] @ shrunk.inverse() @ x[0])


def test_prototypes_are_kernel_ridge_regression_and_pool_toward_leave_one_out(float64):
    attributes, means = normal(generator(), 9, 3) / 2, normal(generator(), 6, 4)
    centre, regression = means.mean(0).numpy(), KernelRidge(alpha=0.1, kernel="rbf", gamma=0.7)

    def predict(known, wanted):
        fitted = regression.fit(attributes[known].numpy(), means[known].numpy() - centre)
        return fitted.predict(attributes[wanted].numpy()) + centre

    plain = prototypes(means, attributes, ridge=0.1, kernel_gamma=0.7, pooling=0).means
    np.testing.assert_allclose(plain, np.r_[means, predict(slice(0, 6), slice(6, 9))])
    pooled = prototypes(means, attributes, ridge=0.1, kernel_gamma=0.7, pooling=1).means
    np.testing.assert_allclose(pooled[:1], predict(slice(1, 6), slice(0, 1)))


@pytest.mark.parametrize("classes", [3, 9])
def test_doubt_gives_mahalanobis_under_the_widened_covariance(float64, classes):
    errors, gap, doubt = normal(generator(), classes, 5), torch.arange(5.0), Doubt(5, classes, 0.3)
    doubt.fit(errors)
    covariance = torch.eye(5) + 0.3 * errors.T @ errors / classes
    torch.testing.assert_close(
        gap @ gap - doubt(gap).square().sum(), gap @ covariance.inverse() @ gap
    )


@pytest.mark.parametrize("count", [70, 10**9])
def test_workers_share_one_batch_of_few_or_very_many_rows(count):
    whole = Draws(generator(), torch.device("cpu"), 63).rows(count)
    shards = [Draws(generator(), torch.device("cpu"), 63, rank, 2).rows(count) for rank in (0, 1)]
    assert torch.equal(torch.cat(shards), whole)
    assert len(whole.unique()) == 63
    assert count / 2 < whole.max() < count


def test_the_softmax_fit_follows_autograd(float64):
    x, labels = normal(generator(), 50, 6), torch.arange(50) % 3
    ours, plain, random = Softmax(6, 3), Softmax(6, 3), generator()
    ours.fit(x, labels, generator(), Fitting(3, 16, 0.01))
    plain.fit(x, labels, random, Fitting(0, 16, 0.01))
    adam = torch.optim.Adam(plain.parameters(), 0.01, betas=(0.5, 0.999))
    for _ in range(3):
        for rows in torch.randperm(50, generator=random).split(16):
            adam.zero_grad()
            F.cross_entropy(plain(x[rows]), labels[rows]).backward()
            adam.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


@pytest.mark.parametrize(("asked", "columns"), [(3, 4), (30, 20)])
def test_negatives_are_distinct_other_classes(asked, columns):
    labels = torch.arange(64) % 20
    rivals = Draws(generator(), torch.device("cpu"), 64).rivals(labels, 20, asked)
    assert torch.equal(rivals[:, 0], labels)
    assert all(len(set(row)) == len(row) == columns for row in rivals.tolist())
    assert set(rivals[:, 1:].flatten().tolist()) == set(range(20))


def test_with_many_classes_rows_are_made_in_blocks_and_the_sampled_softmax_learns():
    classes, asked = 2 * softmax.MAX_EXACT_CLASSES, []
    centres = 4 * F.normalize(torch.randn(classes, 24, generator=generator()))
    labels, noise = torch.arange(classes).repeat_interleave(40), generator()

    def features_of(rows):
        asked.append(len(rows))
        return centres[labels[rows]] + 0.3 * torch.randn(len(rows), 24, generator=noise)

    classifier = Softmax(24, classes)
    classifier.fit_generated(features_of, labels, classes, generator(), Fitting(2, 100, 0.02))
    assert max(asked) <= softmax.BLOCK
    assert (classifier(centres).argmax(1) == torch.arange(classes)).float().mean() > 0.99


def test_the_residual_variance_predicts_that_of_new_images_with_few_images_a_class():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(40).repeat_interleave(3)
    spreads = torch.linspace(0.2, 3, 200)
    x = spreads * torch.randn(len(labels), 200, generator=generator)
    whitening = whitening_matrix(within_class_covariance(x, labels, 40), 0.5)
    whitened = x @ whitening
    means = class_means(whitened, labels, 40)
    expected = (spreads[:, None] * whitening).square().sum()
    estimate = estimate_residual_variance(whitened, labels, means)
    assert float(estimate) == pytest.approx(float(expected), rel=0.1)
    assert (whitened - means[labels]).square().sum(1).mean() < expected / 4


def test_only_the_means_of_smaller_classes_are_shrunk():
    means = torch.tensor([[3.0, 0], [-3, 0], [0, 3], [0, -3]])
    shrunk = shrink_means(means, torch.tensor([8, 8, 8, 1]), torch.tensor(8.0))
    between = 12 - (1 + 1 + 1 + 8) / 4
    assert torch.allclose(shrunk[:3], means[:3])
    assert float(shrunk[3, 1]) == pytest.approx(-3 * (between + 1) / (between + 8))
