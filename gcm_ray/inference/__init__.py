"""Opens checkpoints, predicts with them and scores predictions."""
