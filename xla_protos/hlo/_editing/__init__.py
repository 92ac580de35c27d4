"""Implements `module.edit()`: changes to a module's graph, made as a transaction.

`edit` has the steps, and `transaction` what happens around them: `snapshot` sees what changed and
can undo it. `order`, `signature` and `operand_positions` update what the changes made untrue, and
`trip_counts`, `slice_offsets` and `launch_settings` drop it. `copying` makes the copies that the
steps add, and `layouts` completes their shapes.
"""
