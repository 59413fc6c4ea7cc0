"""Changing the attention of a trained language model. See docs/converting.md."""
