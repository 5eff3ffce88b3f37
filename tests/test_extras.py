import subprocess
import sys

WITHOUT_EXTRAS = """
import operator, pydoc, sys
sys.modules.update(dict.fromkeys(["jax", "optax", "equinox", "gymnasium", "dask", "faiss"]))
import steepest
from steepest import *
assert "find_clusters" in pydoc.plain(pydoc.render_doc(steepest))
assert "MDP" in pydoc.plain(pydoc.render_doc(steepest.rl))
assert "MLPClassifier" in pydoc.plain(pydoc.render_doc(steepest.neural))
for name in ("train_agent", "train_images", "neural.minimize"):
    try:
        operator.attrgetter(name)(steepest)
    except SteepestError as error:
        print(error)
"""


def test_help_works_without_the_extras_and_their_names_say_what_to_install():
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert done.stdout.count("pip install '.[neural]'") == 3, done.stderr
