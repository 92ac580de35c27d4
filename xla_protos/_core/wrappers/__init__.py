"""The hand-written code behind the generated wrappers: `Message`, the field rules and the views.

The generated code takes from any module here. The other packages may import from `message`,
`rules`, `differences`, `unknown_fields`, `packages`, `summary` and `watching`.
"""
