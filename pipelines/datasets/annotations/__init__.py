"""Reads bounding boxes in the ImageNet, Pascal VOC, COCO and YOLO formats."""

from pipelines.datasets.annotations.boxes import read_boxes
from pipelines.datasets.annotations.crops import crops_of

__all__ = ["crops_of", "read_boxes"]
