"""The edits in examples/edit_recipes.py, which is a script and in no package."""

import runpy
from types import SimpleNamespace

from support import CHECKOUT

recipes = SimpleNamespace(**runpy.run_path(str(CHECKOUT / "examples" / "edit_recipes.py")))
