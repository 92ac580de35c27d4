"""What the other packages know about the schema: the pool, history, opcodes and element types.

The errors are here too. The other packages may import any module but `history_records`.
"""
