"""The update rules: SGD, AdamW and Muon.

These call torch's functional kernels, because building any torch.optim.Optimizer imports the compiler,
which takes longer than the quick presets take to train.
"""

import copy
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from engine.config import TrainSettings
from engine.models.base import Parts, parameters_of
from engine.tasks.base import Task

Named = dict[str, Tensor]
FLOAT32_MAX = torch.finfo(torch.float32).max
FIRST_SCALE = 2.0**16
STEPS_TO_DOUBLE = 2000
SCALE, CLEAN_STEPS = "loss_scale", "steps_since_rescaling"


class Optimizer:
    """Updates the weights. Weight decay is decoupled, as in AdamW, and skips biases and norms."""

    def __init__(self, model: nn.Module, kind: str, parts: Parts, bf16: bool = False) -> None:
        self.parameters: Named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.state: Named = {}
        self._bf16 = bf16
        # Parameters are grouped by (update rule, is a matrix), so that one kernel can update a whole group.
        self._groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
        body, tables = parameters_of(*parts.body), parameters_of(parts.embedding, parts.position)
        ngrams = parameters_of(parts.ngrams)
        for name, parameter in self.parameters.items():
            rule, matrix = kind, parameter.dim() > 1
            # Muon updates only the hidden matrices. Embeddings, output layers and vectors use Adam.
            if kind == "muon" and parameter in tables:
                rule = "embedding"
            elif kind == "muon" and parameter in ngrams:
                rule = "ngrams"
            elif kind == "muon" and not (parameter.dim() == 2 and parameter in body):
                rule = "beside_muon"
            self._groups[rule, matrix].append(name)

    @classmethod
    def of(cls, task: Task) -> "Optimizer":
        bf16 = task.runtime.precision == "bf16"
        return cls(task, task.config.train.optimizer, task.model.parts(), bf16)

    @property
    def matrices(self) -> Named:
        return {name: weight for name, weight in self.parameters.items() if weight.dim() > 1}

    def zero_grad(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.parameters.values() if weight.grad is not None]

    def preview(self, name: str, train: TrainSettings, lr: float) -> Tensor:
        """Return what a step would add to one parameter. To save memory, no other parameter is copied."""
        weight = self.parameters[name].detach()
        trial = copy.copy(self)
        trial.parameters = {name: weight.clone()}
        trial.parameters[name].grad = self.parameters[name].grad
        trial.state = {
            key: value.clone() for key, value in self.state.items() if key.partition(".")[2] == name
        }
        trial._groups = {kind: [name] for kind, members in self._groups.items() if name in members}
        trial.step(train, lr)
        return trial.parameters[name] - weight

    @torch.no_grad()
    def step(self, train: TrainSettings, base_lr: float) -> None:
        embeddings = train.embedding_lr_ratio
        ratios = {"beside_muon": train.adam_lr_ratio, "embedding": embeddings, "ngrams": embeddings}
        for (rule, matrix), members in self._groups.items():
            gradients = {name: g for name in members if (g := self.parameters[name].grad) is not None}
            if not gradients:
                continue
            weights = [self.parameters[name] for name in gradients]
            lr = min(base_lr * ratios.get(rule, 1), FLOAT32_MAX)
            if matrix and train.weight_decay and rule not in ("beside_muon", "embedding"):
                torch._foreach_mul_(weights, max(0.0, 1 - lr * train.weight_decay))
            if rule == "sgd":
                self._sgd(gradients, lr)
            elif rule == "muon":
                self._muon(gradients, lr, train.beta1)
            else:
                self._adam(gradients, lr, train)

    def _slots(self, kind: str, gradients: Named) -> list[Tensor]:
        """Return one kind of optimizer state, such as the momentum, for each weight. It starts at zero."""
        for name, gradient in gradients.items():
            if f"{kind}.{name}" not in self.state:
                self.state[f"{kind}.{name}"] = gradient.new_zeros(() if kind == "steps" else gradient.shape)
        return [self.state[f"{kind}.{name}"] for name in gradients]

    def _sgd(self, gradients: Named, lr: float) -> None:
        for name, gradient in gradients.items():
            self.parameters[name].sub_(gradient, alpha=lr)  # weight -= lr * gradient

    def _adam(self, gradients: Named, lr: float, train: TrainSettings) -> None:
        # The fused kernel needs dense gradients, and nn.Embedding(sparse=True) gives sparse ones.
        gradients = {name: g.to_dense() if g.is_sparse else g for name, g in gradients.items()}
        adam(
            [self.parameters[name] for name in gradients],
            list(gradients.values()),
            self._slots("mean", gradients),
            self._slots("square", gradients),
            [],
            self._slots("steps", gradients),
            fused=True,
            amsgrad=False,
            beta1=train.beta1,
            beta2=train.beta2,
            lr=lr,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, gradients: Named, lr: float, momentum: float) -> None:
        """Compute Nesterov momentum, and orthogonalise each matrix's update before it is applied."""
        means = self._slots("mean", gradients)
        torch._foreach_lerp_(means, list(gradients.values()), 1 - momentum)
        updates = torch._foreach_lerp(list(gradients.values()), means, momentum)
        by_shape = defaultdict(list)
        for name, update in zip(gradients, updates, strict=True):
            rows, columns = update.shape
            weight = self.parameters[name]
            pair = (weight.T, update.T) if rows > columns else (weight, update)
            by_shape[pair[1].shape].append((*pair, max(1, rows / columns) ** 0.5))
        for members in by_shape.values():
            stacked = torch.stack([update for _, update, _ in members])
            for (weight, _, scale), update in zip(members, orthogonalise(stacked, self._bf16), strict=True):
                weight.add_(update, alpha=-min(lr * scale, FLOAT32_MAX))


def orthogonalise(matrices: Tensor, bf16: bool) -> Tensor:
    """Move every singular value of each wide matrix near 1, by Keller Jordan's Newton-Schulz iteration."""
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if bf16 else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


def current_loss_scale(optimizer: Optimizer) -> float:
    return float(optimizer.state.get(SCALE, FIRST_SCALE))


def update_loss_scale(optimizer: Optimizer) -> bool:
    """Adapt the loss scale to this step's gradients, and return whether they are finite.

    Small gradients round to zero in fp16, so the loss is multiplied by a large scale before the backward
    pass. An overflow halves the scale, and a long stretch without one doubles it.
    """
    finite = bool(nn.utils.get_total_norm(optimizer.gradients()).isfinite())
    scale, clean_steps = current_loss_scale(optimizer), int(optimizer.state.get(CLEAN_STEPS, 0)) + 1
    if not finite:
        scale, clean_steps = scale / 2, 0
    elif clean_steps == STEPS_TO_DOUBLE:
        scale, clean_steps = scale * 2, 0
    optimizer.state |= {SCALE: torch.tensor(scale), CLEAN_STEPS: torch.tensor(clean_steps)}
    return finite
