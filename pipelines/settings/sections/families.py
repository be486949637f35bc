"""Fine-tuning defaults for each family of networks, which is judged from the network's name."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """`lr` is AdamW's peak learning rate for the last layer, with batches of about 32 images."""

    pattern: str
    lr: float
    layer_decay: float


# The first match counts. Self-supervised and image-text features are the most easily damaged.
FAMILIES = (
    Family(r"dino|clip|siglip|^eva|^aimv2|^vit_pe_", lr=3e-5, layer_decay=0.75),
    Family(r"^(vit_|deit|beit|flexivit|naflexvit|swin|hiera|cait|xcit)", lr=1e-4, layer_decay=0.75),
    # Hybrids of convolution and attention, and convolutional networks built like transformers.
    Family(
        r"vit|former|mixer|mlp|^(convnext|coat|maxxvit|pit_|pvt|twins|tnt|volo|nest_|focalnet)",
        lr=1e-4,
        layer_decay=0.9,
    ),
)
CONVOLUTIONAL = Family("", lr=2e-4, layer_decay=1.0)


def family_of(name: str) -> Family:
    """`name` is a timm name, with or without its weights' tag. Any other is taken as convolutional."""
    return next((family for family in FAMILIES if re.search(family.pattern, name)), CONVOLUTIONAL)
