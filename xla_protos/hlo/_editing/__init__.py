"""`module.edit()`. The rest of `hlo` takes `steps.Edit`."""
