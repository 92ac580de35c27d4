"""What every part of `hlo` needs: ids, references, names, opcodes, shapes and devices."""
