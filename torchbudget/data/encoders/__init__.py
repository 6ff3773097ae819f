"""Texts and images as vectors, from a pretrained encoder."""

from torchbudget.data.encoders.embedding import Embedded, embed, embed_readable
from torchbudget.data.encoders.encoder import IMAGE_ENCODER, Encoder
from torchbudget.data.encoders.images import IMAGE_SUFFIXES

__all__ = ["IMAGE_ENCODER", "IMAGE_SUFFIXES", "Embedded", "Encoder", "embed", "embed_readable"]
