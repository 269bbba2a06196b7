"""The commands, one per module. No command imports another."""
