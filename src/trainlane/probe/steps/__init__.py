"""The step hook: it records each optimizer step of a PyTorch trainer, from inside each rank.

It stores nothing on a model or an optimizer, so their copies and checkpoints hold no trace of it.
"""
