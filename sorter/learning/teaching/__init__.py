"""Few-shot learning on a frozen backbone. It runs on the line's computer, without PyTorch."""
