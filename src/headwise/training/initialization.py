"""The weights that a run starts from."""

import torch

from headwise.engine.roles import parameter_roles
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.training.config import TrainingConfig
from headwise.training.locality import start_locally


@torch.no_grad()
def new_model(shape: ModelConfig, config: TrainingConfig) -> Transformer:
    torch.manual_seed(config.seed)
    model = Transformer(shape)
    if config.initialization != "glorot":
        # Every block starts by passing its input on, so that a high rate is safe almost at once.
        for _, parameter, role in parameter_roles(model):
            if role.ends_branch and shape.norm_placement != "sandwich":  # whose norm would blow a zero up
                parameter.zero_()
        # Small random embeddings are soon outweighed by what is learnt.
        for table in model.tables.parameters():
            table.mul_(0.25)
        # With tied tables, such a model would predict each input token again. Mixed signs cancel that.
        if shape.decoder_layers and model.decoder.norm is not None:
            model.decoder.norm.weight[::2] *= -1
    if config.initialization == "local":
        start_locally(model)
    return model
