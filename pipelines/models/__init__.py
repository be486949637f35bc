"""Networks and their weights. Nothing is re-exported here, because that would import torch."""
