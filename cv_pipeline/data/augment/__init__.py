"""Augmentation in two stages: Albumentations image by image, and then the whole batch on the training device."""
