"""Where pixels live while training."""
