"""HLO text, through jaxlib's parser and printer: the worker process, and our corrections."""
