"""The slide viewer and the list of slides as one script, for pages on the disk and served pages alike."""

import functools
import json
from pathlib import Path

from gleason_jax.common.vocabulary import CELL_UM
from gleason_jax.results.overlay import CLASS_COLORS

CSS_COLORS = {label: "#{:02x}{:02x}{:02x}".format(*color) for label, color in CLASS_COLORS.items()}

_FOLDER = Path(__file__).with_name("scripts")
_PUBLIC = "SlideViewer, SlideList, Page: { element, badge, probability, parseSettings }"


@functools.cache
def shared_script() -> str:
    """Browsers load no modules from the disk, so the parts are joined in one block, whose names they share."""
    classes = [{"label": label, "color": color} for label, color in CSS_COLORS.items()]
    return "\n".join(
        [
            f'"use strict";\n{{\nconst CELL_UM = {CELL_UM};\nconst CLASSES = {json.dumps(classes)};\n',
            *(part.read_text("utf-8") for part in sorted(_FOLDER.glob("*.js"))),
            f"Object.assign(globalThis, {{ {_PUBLIC} }});\n}}\n",
        ]
    )
