"""From image files to batches on a device, by way of the image store."""
