"""Two losses against plain statements of their mathematics, one image and one class at a time.

tests/methods/test_zsl.py does the same for the `paper` step.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence

from benchmarks.reference import lrelu
from benchmarks.shapes import made_up, made_up_images, training_set
from gcm_ray.methods.osr import ImageGcmCf
from gcm_ray.methods.osr.class_ladder import Noise
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.methods.zsl.gcm_cf import Batch
from gcm_ray.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("float64")


def after_an_epoch(method_type, values, data):
    trainer = Trainer(method_type, values, train := training_set(data), 0)
    trainer.run_epoch()
    torch.manual_seed(0)
    return trainer.method, trainer.method.embed(train.features[:5]), train.labels[:5]


def assert_same_value_and_gradients(ours, plain, *networks):
    weights = [weight for network in networks for weight in network.parameters()]
    torch.testing.assert_close(ours, plain)
    first, second = (
        torch.autograd.grad(loss, weights, materialize_grads=True) for loss in (ours, plain)
    )
    torch.testing.assert_close(first, second)
    assert all(gradient.any() for gradient in first[:2])


def plain_critic(d, x, y):
    return d.output(lrelu(d.from_x(x) + d.from_y(y))).squeeze(-1)


def plain_critic_loss(d, p, x, rebuilt, y, mix):
    between = (mix * x + (1 - mix) * rebuilt).requires_grad_()
    (slope,) = torch.autograd.grad(plain_critic(d, between, y).sum(), between, create_graph=True)
    penalty = (slope.norm(dim=1) - 1).square()
    return (
        p.rho * (plain_critic(d, rebuilt, y) - plain_critic(d, x, y) + p.gp_lambda * penalty).mean()
    )


@pytest.mark.parametrize("feedback", [False, True])
def test_the_fast_zero_shot_loss(feedback):
    small = {"hidden_size": 12, "latent_size": 3, "components": 7, "batch_size": 16}
    values = GcmCf.recipe("fast", "") | small | {"feedback_synthesis": 0.4, "rho": 2.0}
    data = made_up(96, 5, 8, 3, features=12, dtype=np.float64)
    method, xs, labels = after_an_epoch(GcmCf, values, data)
    method.begin_epoch(1)
    p, net, beta = method.params, method.gcm, 0.25 / 2  # Halfway through the warm-up.
    table = p.attribute_scale * (method.attributes - method.attributes[:8].mean(0))
    candidates = (labels[:, None] + torch.arange(4)) % 8
    batch = Batch(xs, labels, torch.randn(5, 3), xs, candidates, torch.randn(5, 4, 3))

    def generate(z, c, a):
        """The class's anchor, plus the generator's linear output."""
        g, f = net.generator, net.feedback
        hidden = lrelu(g.from_z(z) + g.from_y(table[c]))
        if feedback:
            decoded = lrelu(net.decoder.from_x(net.anchors[c] + g.output(hidden))).detach()
            hidden = hidden + a * lrelu(f.second(lrelu(f.first(decoded))))
        return net.anchors[c] + g.output(hidden)

    losses = []
    for x, y, z_noise, _, classes, noises in zip(*batch, strict=True):
        e = net.encoder
        mean, log_variance = e.heads(lrelu(e.narrow(lrelu(e.from_x(x))))).chunk(2)
        q = Normal(mean, (log_variance / 2).exp())
        rebuilt = generate(mean + q.scale * z_noise, y, p.feedback_train)
        l_z = (x - rebuilt).square().sum() / 2 + beta * kl_divergence(q, Normal(0, 1)).sum()
        distances = [
            (x - generate(mean + q.scale * noise, c, p.feedback_synthesis)).square().mean()
            for c, noise in zip(classes, noises, strict=True)
        ]
        l_y = F.cross_entropy(-p.temperature * torch.stack(distances), torch.tensor(0))
        l_f = -plain_critic(net.critic, rebuilt, table[y])
        decoded = net.decoder.output(lrelu(net.decoder.from_x(rebuilt)))
        error = decoded / decoded.norm() - method.attributes[y]
        attribute = error.abs().pow(3).sum() / error.norm()
        losses.append(l_z + p.nu * l_y + p.rho * l_f + p.decoder_weight * attribute)
    ours, plain = method.loss(batch, feedback)["loss"], torch.stack(losses).mean()
    assert_same_value_and_gradients(ours, plain, net.encoder, net.generator, net.feedback)

    rebuilt, mix = torch.randn_like(xs), torch.rand(5, 1)
    plain = plain_critic_loss(net.critic, p, xs, rebuilt, table[labels], mix)
    assert_same_value_and_gradients(
        method.critic_loss(xs, rebuilt, labels, mix)["loss"], plain, net.critic
    )


@pytest.mark.parametrize(("recipe", "rungs"), [("fast", 0), ("paper", 9)])
def test_the_open_set_loss(recipe, rungs):
    small = {"image_size": 8, "width": 8, "decoder_width": 8, "batch_size": 16, "class_size": 6}
    values = ImageGcmCf.recipe(recipe, "CIFAR10") | small | {"rho": 0.5, "kl_warmup": 24}
    method, images, labels = after_an_epoch(ImageGcmCf, values, made_up_images(96, 4, 3, 8))
    p, net, xs, warm = method.params, method.ladder, method.pixels(images), 6 / 24
    assert (len(net.rungs), method.steps_taken) == (rungs, 6)
    noise = Noise([torch.randn(5, *shape) for shape in net.rung_shapes], torch.randn(5, 16))
    rivals = (labels[:, None] + torch.tensor([1, 2])) % 4

    def gaussian(head):
        mean, raw = head.chunk(2, dim=1)
        return Normal(mean, (F.softplus(raw) + 1e-6).sqrt())

    def decode(y, z, maps, noises):
        """Down the ladder. Each rung merges its two Gaussians by precision, and pays a KL."""
        path = net.from_top(torch.cat([y, z], 1)).view(1, *net.top_shape).permute(0, 3, 1, 2)
        kl = 0
        for index, step in enumerate(net.downward):
            path = step(path)
            if index < rungs:
                rung = net.rungs[index]
                down, up = (
                    gaussian(rung.from_above(path)),
                    gaussian(rung.from_below(maps[-2 - index])),
                )
                variance = 1 / (1 / down.variance + 1 / up.variance)
                q = Normal(
                    variance * (down.mean / down.variance + up.mean / up.variance), variance.sqrt()
                )
                kl = kl + kl_divergence(q, down).sum()
                path = path + rung.into_path(q.mean + q.scale * noises[index])
        return path.sigmoid(), kl

    losses = []
    for row, (x, label) in enumerate(zip(xs[:, None], labels, strict=True)):
        maps = net.upward(x)
        q_y = gaussian(
            net.y_head(maps[-1].mean((2, 3)) if recipe == "fast" else maps[-1].flatten(1))
        )
        q_z = gaussian(net.z_head(maps[-1].flatten(1)))
        y, z = q_y.mean + q_y.scale * noise.top[row, :6], q_z.mean + q_z.scale * noise.top[row, 6:]
        rebuilt, kl_rungs = decode(y, z, maps, [each[row] for each in noise.rungs])
        kl_y = kl_divergence(q_y, Normal(net.prior_means[label], 1)).sum()
        kl_z = kl_divergence(q_z, Normal(0, 1)).sum()
        cross_entropy = -(x * rebuilt.log() + (1 - x) * (1 - rebuilt).log()).sum()
        l_z = cross_entropy + warm * (kl_y + kl_rungs + p.beta * kl_z)
        others = [
            decode(net.prior_means[c, None], q_z.mean, maps, [0] * rungs)[0] for c in rivals[row]
        ]
        distances = torch.stack([(x - each).square().mean() for each in (rebuilt, *others)])
        l_y = F.cross_entropy(-p.temperature * distances, torch.tensor(0))
        l_f = -plain_critic(method.critic, rebuilt.flatten(), torch.eye(4)[label])
        classification = F.cross_entropy(net.classifier(y)[0], label)
        losses.append(l_z + p.nu * l_y + p.rho * l_f + p.classifier_weight * classification)
    terms = method.loss(xs, labels, rivals, noise)
    assert_same_value_and_gradients(terms["loss"], torch.stack(losses).mean(), net)

    x, rebuilt, mix = xs.flatten(1), terms["rebuilt"].detach(), torch.rand(5, 1)
    plain = plain_critic_loss(method.critic, p, x, rebuilt, torch.eye(4)[labels], mix)
    assert_same_value_and_gradients(
        method.critic_loss(x, rebuilt, labels, mix)["loss"], plain, method.critic
    )
