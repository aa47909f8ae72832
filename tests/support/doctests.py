"""Runs the examples in the docstrings of one source file: `python doctests.py FILE`.

They are read from the source, since doctest's own search misses a class that names another module as its own.
"""

import ast
import doctest
import shutil
import sys
from pathlib import Path


def examples_in(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            text = ast.get_docstring(node) or ""
            if ">>>" in text:
                name = getattr(node, "name", path.stem)
                namespace = {"__name__": "__main__"}
                yield doctest.DocTestParser().get_doctest(
                    text, namespace, name, str(path), node.body[0].lineno - 1
                )


if __name__ == "__main__":
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in examples_in(Path(sys.argv[1])):
        if test.name != "plot_tree" or shutil.which("dot"):
            runner.run(test)
    sys.exit(0 if runner.tries and not runner.failures else 1)
