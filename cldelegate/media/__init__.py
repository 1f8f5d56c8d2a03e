"""Files to tensors and back: images, sound, numbers and labels in; classes, boxes, masks and pictures out."""
