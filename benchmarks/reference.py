"""GCM-CF's step, stated plainly: the tests' reference and the benchmark's baseline.

It borrows a method's weights and consumes random numbers in the same order, but shares none of
its arithmetic. It covers the `paper` form: features in [0, 1] and an encoder that sees x alone.
"""

import torch
import torch.nn.functional as F


def lrelu(x):
    return F.leaky_relu(x, 0.2)


class PlainStep:
    def __init__(self, method, x, labels, draws):
        self.method, self.net, self.p = method, method.gcm, method.params
        self.x, self.labels, self.draws = x, labels, draws
        self.attributes, self.gp_lambda = method.attributes, self.p.gp_lambda
        p, net = self.p, self.net
        self.adam = {
            "encoder": torch.optim.Adam(net.encoder.parameters(), p.lr, (0.9, 0.999)),
            "generator": torch.optim.Adam(net.generator.parameters(), p.lr, (0.5, 0.999)),
            "critic": torch.optim.Adam(net.critic.parameters(), p.lr, (0.5, 0.999)),
            "decoder": torch.optim.Adam(net.decoder.parameters(), p.decoder_lr, (0.5, 0.999)),
            "feedback": torch.optim.Adam(net.feedback.parameters(), p.feedback_lr, (0.5, 0.999)),
        }

    def encode(self, x):
        e = self.net.encoder
        return e.heads(lrelu(e.narrow(lrelu(e.from_x(x))))).chunk(2, dim=-1)

    def generate_logits(self, z, y, a):
        g, f = self.net.generator, self.net.feedback
        hidden = lrelu(g.from_z(z) + g.from_y(y))
        if a:
            decoded = lrelu(self.net.decoder.from_x(g.output(hidden).sigmoid())).detach()
            hidden = hidden + a * lrelu(f.second(lrelu(f.first(decoded))))
        return g.output(hidden)

    def criticise(self, x, y):
        d = self.net.critic
        return d.output(lrelu(d.from_x(x) + d.from_y(y)))

    def decoder_loss(self, x, y):
        decoded = self.net.decoder.output(lrelu(self.net.decoder.from_x(x)))
        error = decoded / decoded.norm(dim=1, keepdim=True) - y
        return (error.abs().pow(3).sum(1) / error.norm(dim=1)).mean()

    def descend(self, loss, *names):
        self.net.zero_grad()
        loss.backward()
        for name in names:
            self.adam[name].step()

    def __call__(self, kind):
        """One step. Returns the generator's loss."""
        p, draws, feedback = self.p, self.draws, kind == "feedback"
        a = p.feedback_train * feedback
        penalties = []
        for _ in range(p.critic_updates):
            rows = draws.rows(len(self.x))
            x, labels = self.x[rows], self.labels[rows]
            y = self.attributes[labels]
            self.descend(self.decoder_loss(x, y), "decoder")

            mean, log_variance = self.encode(x)
            z = mean + (log_variance / 2).exp() * draws.normal(p.latent_size)
            fake = self.generate_logits(z, y, a).sigmoid().detach()
            alpha = draws.uniform(1)
            between = alpha * x + (1 - alpha) * fake.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(
                self.criticise(between, y).sum(), between, create_graph=True
            )
            penalty = (gradient.norm(dim=1) - 1).square().mean()
            gap = self.criticise(x, y).mean() - self.criticise(fake, y).mean()
            self.descend(p.rho * (self.gp_lambda * penalty - gap), "critic")
            penalties.append(penalty.item())
        if p.gp_adaptive:
            penalty = sum(penalties) / len(penalties)
            self.gp_lambda *= 1.1 if penalty > 1.05 else 1 / 1.1 if penalty < 1.001 else 1

        mean, log_variance = self.encode(x)
        z = mean + (log_variance / 2).exp() * draws.normal(p.latent_size)
        logits = self.generate_logits(z, y, a)
        target = x + p.target_noise * draws.normal(x.shape[1])
        bce = -(target * F.logsigmoid(logits) + (1 - target) * F.logsigmoid(-logits)).sum(1)
        kl = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum(1)
        loss_z = bce.mean() + self.method.beta * kl.mean()

        rivals = draws.rivals(labels, self.method.shape.seen, p.negatives)
        copies = x[:, None].expand(-1, rivals.shape[1], -1)
        mean, log_variance = self.encode(copies)
        z = mean + (log_variance / 2).exp() * draws.normal(rivals.shape[1], p.latent_size)
        a_synthesis = p.feedback_synthesis * feedback
        counterfactuals = self.generate_logits(z, self.attributes[rivals], a_synthesis).sigmoid()
        closeness = -p.temperature * (copies - counterfactuals).square().mean(2)
        loss_y = F.cross_entropy(closeness, torch.zeros_like(labels))

        loss_f = -self.criticise(logits.sigmoid(), y).mean()
        loss = loss_z + p.nu * loss_y + p.rho * loss_f
        loss = loss + p.decoder_weight * self.decoder_loss(logits.sigmoid(), y)
        learners = ["encoder", "generator"]
        learners += ["decoder"] * p.decoder_learns_from_generated + ["feedback"] * feedback
        self.descend(loss, *learners)
        return loss.item()
