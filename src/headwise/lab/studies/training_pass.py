"""The time and peak memory of one layer's pass forwards and backwards, as in training."""

import torch

from headwise.lab.conformance.specimen import Run, Specimen, Texts
from headwise.lab.passes import Pass


class TrainingPass(Pass):
    """It finds the gradients of the input and of every weight, with any auxiliary loss, and keeps none."""

    def __init__(self, layer: Specimen, length: int) -> None:
        super().__init__(layer, length)
        self._weights = [weight for weight in layer.parameters() if weight.requires_grad]

    def run(self) -> Run:
        was_training = self.layer.training
        self.layer.train()
        with torch.enable_grad():
            texts = Texts(self.texts.vectors.detach().requires_grad_(), self.texts.real)
            run = Run(self.layer, texts if self.layer.form == "cross" else None)
            loss = run.feed(texts).sum() + sum(run.losses)
            torch.autograd.grad(loss, [texts.vectors, *self._weights], allow_unused=True)
        self.layer.train(was_training)
        if texts.vectors.is_cuda:
            torch.cuda.synchronize()
        return run
