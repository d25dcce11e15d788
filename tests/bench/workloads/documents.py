"""Deep and varied stacks: compiles, pickles and compares source text. Run with PYTHONMALLOC=malloc."""

import ast
import copy
import difflib
import pickle
from pathlib import Path

source = Path(difflib.__file__).read_text()
print("ready", flush=True)
input()
for _ in range(6):
    tree = pickle.loads(pickle.dumps(copy.deepcopy(ast.parse(source))))
    compile(tree, "difflib", "exec")
    list(difflib.unified_diff(source.splitlines(), ast.unparse(tree).splitlines()))
print("done", flush=True)
