"""Pretrained encoders as teachers: fine-tuned, or frozen under a head that learns from their cached features."""
