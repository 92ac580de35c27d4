"""The code behind `xla_protos.load` and `xla_protos.save`."""
