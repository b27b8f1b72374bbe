"""torch.distributed.checkpoint (DCP) through an Env. Only a program that uses it imports this."""
