"""Takes one job from its start to its files, in one process or under DDP."""
