"""`hlo.check`: finds what XLA would refuse, crash on or misread."""
