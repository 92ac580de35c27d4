"""XLA's structural rules. The rest of `hlo` takes `check` and `Problem` from `whole`."""
