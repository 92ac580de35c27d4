"""The written code behind the generated wrappers: `Message`, the field rules and the views.

The generated packages take from `message`, `fields`, `enums`, `oneofs`, `sequences`, `maps` and
`packages`. The rest may also take from `differences`, `unknown_fields` and `summary`.
"""
