"""A variant that runs in several processes, as one group of torch.distributed."""
