"""Each setting is declared once. Validation, --set, the playground's form and the docs derive from that."""

from engine.config.data import DataSettings
from engine.config.finetune import FinetuneSettings
from engine.config.model import ModelSettings
from engine.config.root import Config, validated
from engine.config.train import TrainSettings

__all__ = ["Config", "DataSettings", "FinetuneSettings", "ModelSettings", "TrainSettings", "validated"]
