"""Copy the tutorial's photos, which ship with scikit-image, into ./photos."""

import shutil
from importlib.resources import files
from pathlib import Path

NAMES = """astronaut.png brick.png camera.png chelsea.png coffee.png coins.png grass.png gravel.png
hubble_deep_field.jpg motorcycle_left.png page.png rocket.jpg"""

Path("photos").mkdir(exist_ok=True)
for name in NAMES.split():
    shutil.copyfile(str(files("skimage") / "data" / name), Path("photos", name))
